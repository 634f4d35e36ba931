"""Compiles each layout into the steps that fill the wanted columns, and runs them a column at a time."""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fastpath.buffer cimport append, release
from fastpath.cursor cimport Cursor, be64_at
from fastpath.intrinsics cimport load32, load64, store64
from fastpath.keyed cimport Entry, buffers_of
from fastpath.text cimport is_ipv4, map_ipv4
from toolkits.network.netflow cimport values as encodings
from toolkits.network.netflow.layout cimport Field, Layout, as_number, fields_of, find_field, value_in
from toolkits.network.netflow.values cimport encoding_named, put_record, put_time, put_value

cdef size_t MOST_BYTES = 8 << 20

cdef enum Method:
    NUMBERS, IPV4, IPV6  # These need no check for each record.
    TIMES, VALUES, RECORDS, ALL_LISTS, LATER_TIMES, IF_NULL_OR_ZERO

cdef enum:
    DURATION_MILLISECONDS = 161


cdef struct Step:
    const Field* field
    const Field* partner
    uint32_t column
    int encoding
    Method method


@cython.final
cdef class Plans:
    def __init__(self, wanted):
        """`wanted` maps the places of columns to their elements, in order of preference."""
        cdef Want want
        self.compiled = KeyedTable(16, 0, 1, MOST_BYTES)
        for want.column, elements in wanted.items():
            for want.number, encoding, want.enterprise, want.partner in elements:
                want.encoding = encoding_named(encoding)
                append(&self.wants, &want, sizeof(want))

    def __dealloc__(self):
        release(&self.wants)

    cdef int extract(self, Column* columns, size_t first, const Run* run) except -1 nogil:
        cdef const Buffer* plan = plan_for(self, run.layout, columns)
        cdef const Step* step = <const Step*>plan.data
        cdef const uint8_t* at
        cdef Column* out
        for _ in range(plan.size // sizeof(Step)):
            out, at = &columns[step.column], run.records + step.field.offset
            if step.method < TIMES:
                set_valid(out.valid + first, run.count)
                copy_all(out, first, at, run.layout.stride, run.count, step)
            elif step.method > TIMES:
                put_each(out, first, run, step)
            elif step.encoding == encodings.UPTIME:  # With a constant encoding, the loop has only its code.
                put_times(out[0], first, at, run[0], encodings.UPTIME, step.field.size)
            else:
                put_times(out[0], first, at, run[0], step.encoding, step.field.size)
            step += 1
        return 0


cdef inline const Buffer* plan_for(
    Plans plans, const Layout* layout, const Column* columns
) except NULL nogil:
    cdef uint64_t[2] key
    key[0], key[1] = layout.serial, 0
    cdef Entry* entry = plans.compiled.find(key)
    if entry == NULL:
        while plans.compiled.over_cap():
            plans.compiled.remove(plans.compiled.oldest())
        entry = plans.compiled.touch(key, 0)
        compile_plan(buffers_of(plans.compiled, entry), &plans.wants, layout, columns)
        plans.compiled.weigh(entry)
    return buffers_of(plans.compiled, entry)


cdef int compile_plan(
    Buffer* plan, const Buffer* wants, const Layout* layout, const Column* columns
) except -1 nogil:
    cdef const Want* want
    cdef uint32_t filled = UINT32_MAX
    cdef size_t index
    cdef Step step
    for index in range(wants.size // sizeof(Want)):
        want = <const Want*>wants.data + index
        step.field = find_field(layout, want.enterprise, want.number)
        if want.encoding == encodings.RECORD:
            step.field = fields_of(layout)
        if step.field == NULL:
            continue
        step.column, step.encoding = want.column, want.encoding
        step.partner = find_field(layout, 0, want.partner) if want.partner else NULL
        if want.partner and not step.partner and want.encoding != encodings.ADDRESS:
            continue
        if want.column != filled:
            step.method = method_for(&step, columns[want.column].width)
        elif want.encoding == encodings.ADDRESS or columns[want.column].width == 1:
            step.method = IF_NULL_OR_ZERO  # A template for both IP versions has zeros for the other one.
        else:
            continue
        filled = want.column
        append(plan, &step, sizeof(step))
    return 0


cdef inline Method method_for(const Step* step, size_t width) noexcept nogil:
    if step.encoding == encodings.UNSIGNED and step.field.size <= width:
        return NUMBERS
    if step.encoding == encodings.ADDRESS:
        return IPV4 if step.field.size == 4 else IPV6 if step.field.size == 16 else VALUES
    if step.encoding in (encodings.RECORD, encodings.MEMBERS):
        return RECORDS if step.encoding == encodings.RECORD else ALL_LISTS
    if step.partner:
        return LATER_TIMES
    cdef bint is_time = encodings.SECONDS <= step.encoding <= encodings.BEFORE_EXPORT
    return TIMES if is_time and step.field.size <= 8 else VALUES


cdef inline void set_valid(uint8_t* valid, size_t count) noexcept nogil:
    """For so few bytes, a call to memset costs as much as the values."""
    cdef size_t done
    if not 8 <= count <= 32:
        memset(valid, 1, count)
        return
    for done in range(0, 32, 8):
        store64(valid + min(done, count - 8), 0x0101010101010101ULL)


cdef inline void put_times(
    Column out, size_t first, const uint8_t* at, Run run, int encoding, size_t size
) noexcept nogil:
    """It takes copies, which the compiler knows that no store can change."""
    cdef size_t record, stride = run.layout.stride
    for record in range(run.count):
        put_time(&out, first + record, encoding, be64_at(at + record * stride) >> (64 - 8 * size), size, &run)


cdef inline void copy_all(
    Column* out, size_t first, const uint8_t* at, size_t stride, size_t count, const Step* step
) noexcept nogil:
    cdef uint8_t* values = out.values + first * out.width
    cdef size_t record, shift = 64 - 8 * step.field.size
    if step.method == IPV4:
        for record in range(count):
            map_ipv4(values + 16 * record, at + record * stride)
    elif step.method == IPV6:
        for record in range(count):
            memcpy(values + 16 * record, at + record * stride, 16)
    elif out.width == 1:  # With a constant width, each store is a single move.
        copy_numbers(values, 1, at, stride, count, 56)
    elif out.width == 2:
        copy_numbers(values, 2, at, stride, count, shift)
    elif out.width == 4:
        copy_numbers(values, 4, at, stride, count, shift)
    else:
        copy_numbers(values, 8, at, stride, count, shift)


cdef inline void copy_numbers(
    uint8_t* values, size_t width, const uint8_t* at, size_t stride, size_t count, size_t shift
) noexcept nogil:
    cdef uint64_t number
    cdef size_t lane
    while count >= 4:  # The compiler unrolls these, and the loop costs as much as its body.
        for lane in range(4):
            number = be64_at(at + lane * stride) >> shift
            memcpy(values + lane * width, &number, width)
        at, values, count = at + 4 * stride, values + 4 * width, count - 4
    for lane in range(count):
        number = be64_at(at + lane * stride) >> shift
        memcpy(values + lane * width, &number, width)


cdef int put_each(Column* out, size_t first, const Run* run, const Step* step) except -1 nogil:
    cdef size_t record
    for record in range(run.count):
        if step.method == VALUES:
            put_value(out, first + record, step.encoding, value_in(run, record, step.field), run)
        elif step.method == IF_NULL_OR_ZERO:
            put_if_better(out, first + record, run, record, step)
        elif step.method == LATER_TIMES:
            put_later_time(out, first + record, run, record, step)
        elif step.method == ALL_LISTS:
            put_all_lists(out, first + record, run, record, step.field)
        else:
            put_record(out, first + record, run, record)
    return 0


cdef inline int put_if_better(
    Column* out, size_t row, const Run* run, size_t record, const Step* step
) except -1 nogil:
    cdef Cursor value = value_in(run, record, step.field)
    if out.valid[row]:
        if not is_blank(out, row) or (is_zero(value) and is_zero(value_in(run, record, step.partner))):
            return 0
        memset(out.values + row * out.width, 0, out.width)
        out.valid[row] = False
    return put_value(out, row, step.encoding, value, run)


cdef int put_later_time(
    Column* out, size_t row, const Run* run, size_t record, const Step* step
) except -1 nogil:
    cdef int64_t unit = 1_000_000 if step.partner.number == DURATION_MILLISECONDS else 1000
    put_value(out, row, step.encoding, value_in(run, record, step.field), run)
    if out.valid[row]:
        (<int64_t*>out.values)[row] += unit * <uint32_t>as_number(value_in(run, record, step.partner))
    return 0


cdef int put_all_lists(
    Column* out, size_t row, const Run* run, size_t record, const Field* first
) except -1 nogil:
    """Basic lists all have one element number, whatever they hold."""
    cdef const Field* field = first
    while field < fields_of(run.layout) + run.layout.count:
        if field.number == first.number and field.enterprise == first.enterprise:
            put_value(out, row, encodings.MEMBERS, value_in(run, record, field), run)
        field += 1
    return 0


cdef inline bint is_blank(const Column* column, size_t row) noexcept nogil:
    cdef const uint8_t* value = column.values + row * column.width
    if column.width == 1:
        return value[0] == 0
    return load32(value + 12) == 0 if is_ipv4(value) else load64(value) | load64(value + 8) == 0


cdef inline bint is_zero(Cursor value) noexcept nogil:
    return load64(value.at) | load64(value.at + 8) == 0 if value.left == 16 else as_number(value) == 0
