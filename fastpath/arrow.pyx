"""Where rows enter and leave as Arrow data."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy, memset

from fastpath.buffer cimport append, grow
from fastpath.column cimport (
    ADDRESS_KIND, BOOL_KIND, CODE_KIND, LIST_KIND, STRUCT_KIND, Columns, clear, extend, footprint, has_offsets,
    offsets, reserve,
)
from fastpath.intrinsics cimport load64, store64
from fastpath.kernel cimport Batch, Kernel, Table
from fastpath.text cimport Name, Names, parse_address

from fastpath.errors import InputError
from fastpath.schema import Type, spelled_out

cdef size_t MOST_BYTES = 32 << 20  # In one Arrow batch, however few its rows.


cdef void* zeroed(size_t size) except NULL:
    cdef void* memory = calloc(1, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef void release_array(ArrowArray* array) noexcept nogil:
    cdef int64_t index
    for index in range(array.n_children):
        destroy_array(array.children[index])
    for index in range(array.n_buffers):
        free(<void*>array.buffers[index])
    free(array.private_data)
    array.release = NULL


cdef void destroy_array(ArrowArray* array) noexcept nogil:
    if array and array.release:
        array.release(array)
    free(array)


cdef void destroy_capsule(object capsule) noexcept:
    destroy_array(<ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array"))


cdef size_t pack_bits(uint8_t* flags, size_t rows) noexcept nogil:
    """Turn a byte a row into a bit a row, in place. Returns how many are set."""
    cdef size_t index, total = 0
    store64(flags + rows, 0)
    for index in range((rows + 7) // 8):
        total += load64(flags + 8 * index) * 0x0101010101010101ULL >> 56
        flags[index] = load64(flags + 8 * index) * 0x0102040810204080ULL >> 56
    return total


cdef int move(Column* column, ArrowArray* array) except -1:
    """Give the column's memory to the array. Its capacities stay, for `restock`."""
    cdef size_t index
    array.private_data = zeroed((3 + column.child_count) * sizeof(void*))
    array.buffers = <const void**>array.private_data
    array.children = <ArrowArray**>array.private_data + 3
    array.release = release_array
    array.length = column.rows
    array.n_buffers = 1
    if memchr(column.valid, 0, column.rows):
        array.null_count = column.rows - pack_bits(column.valid, column.rows)
        array.buffers[0], column.valid = column.valid, NULL
    if column.kind == BOOL_KIND:
        pack_bits(column.values, column.rows)
    if column.kind == STRUCT_KIND:
        free(column.values)
    else:
        array.buffers[1] = column.values
        array.n_buffers = 2
    column.values = NULL
    if has_offsets(column) and column.kind != LIST_KIND:
        array.buffers[2], column.bytes.data = column.bytes.data, NULL
        array.n_buffers = 3
    array.n_children = column.child_count
    for index in range(column.child_count):
        array.children[index] = <ArrowArray*>zeroed(sizeof(ArrowArray))
        move(&column.children[index], array.children[index])
    return 0


cdef int restock(Column* column) except -1 nogil:
    """Give a column as much memory as `move` took from it."""
    cdef size_t index, held = column.bytes.capacity
    if column.bytes.data == NULL:
        column.bytes.capacity = 0
        grow(&column.bytes, held)
    for index in range(column.child_count):
        restock(&column.children[index])
    return reserve(column, 0)


cdef object move_out(Column* column):
    cdef ArrowArray* array = <ArrowArray*>zeroed(sizeof(ArrowArray))
    capsule = PyCapsule_New(array, "arrow_array", destroy_capsule)
    move(column, array)
    clear(column)
    return capsule


cdef object hand_over(Column* column):
    """Empty a column of a spelled-out type into an "arrow_array" capsule."""
    capsule = move_out(column)
    restock(column)
    return capsule


@cython.final
cdef class ArrowData:
    def __cinit__(self, data):
        _, self.capsule = data.__arrow_c_array__()
        self.array = <ArrowArray*>PyCapsule_GetPointer(self.capsule, "arrow_array")


cdef void unpack_bits(uint8_t* flags, const void* bits, size_t first, size_t rows) noexcept nogil:
    cdef size_t index
    for index in range(rows):
        flags[index] = (<const uint8_t*>bits)[(first + index) >> 3] >> ((first + index) & 7) & 1


cdef int load(Column* column, const ArrowArray* array, size_t first, size_t rows) except -1 nogil:
    """Fill a cleared column with rows of an array. Addresses and mnemonics may be text."""
    cdef size_t index, width = column.width
    reserve(column, rows)
    column.rows = rows
    if rows == 0:
        return 0
    first += array.offset
    if array.null_count and array.buffers[0]:
        unpack_bits(column.valid, array.buffers[0], first, rows)
    else:
        memset(column.valid, 1, rows)
    if column.kind == STRUCT_KIND:
        for index in range(column.child_count):
            load(&column.children[index], array.children[index], first, rows)
        return 0
    if has_offsets(column):
        return load_spans(column, array, first)
    if column.kind == BOOL_KIND:
        unpack_bits(column.values, array.buffers[1], first, rows)
    elif column.kind == ADDRESS_KIND and array.n_buffers == 3:
        parse_addresses(column, array, first)
    elif column.kind == CODE_KIND and array.n_buffers == 3:
        parse_codes(column, array, first)
    else:
        memcpy(column.values, <const uint8_t*>array.buffers[1] + first * width, rows * width)
    if array.null_count:
        for index in range(rows):
            if not column.valid[index]:
                memset(column.values + index * width, 0, width)
    return 0


cdef int load_spans(Column* column, const ArrowArray* array, size_t first) except -1 nogil:
    cdef const uint32_t* ends = <const uint32_t*>array.buffers[1] + first
    cdef uint32_t* own = offsets(column)
    cdef uint32_t start = ends[0]
    cdef size_t row, size = ends[column.rows] - start
    for row in range(column.rows + 1):
        own[row] = ends[row] - start
    if column.kind == LIST_KIND:
        column.items = size
        return load(column.children, array.children[0], start, size)
    return append(&column.bytes, <const uint8_t*>array.buffers[2] + start, size)


cdef int parse_addresses(Column* column, const ArrowArray* array, size_t first) except -1 nogil:
    cdef const uint32_t* ends = <const uint32_t*>array.buffers[1] + first
    cdef const uint8_t* text
    cdef size_t row, size
    for row in range(column.rows):
        text, size = <const uint8_t*>array.buffers[2] + ends[row], ends[row + 1] - ends[row]
        if column.valid[row] and not parse_address(text, size, column.values + 16 * row):
            with gil:
                raise InputError(f"{text[:min(size, <size_t>80)].decode('utf-8', 'replace')!r} is not an IP address")
    return 0


cdef int parse_codes(Column* column, const ArrowArray* array, size_t first) except -1 nogil:
    cdef const uint32_t* ends = <const uint32_t*>array.buffers[1] + first
    cdef const uint8_t* text
    cdef size_t row, size, slot
    cdef int number
    cdef uint16_t[256] recent  # By a hash of the text, since few of the names are common.
    memset(recent, 0, sizeof(recent))
    for row in range(column.rows):
        text, size = <const uint8_t*>array.buffers[2] + ends[row], ends[row + 1] - ends[row]
        if not column.valid[row]:
            continue
        slot = (31 * text[0] + 7 * text[size // 2] + text[size - 1] + size) & 255 if size else 0
        number = recent[slot]
        if not is_name(&column.names.named[number], text, size):
            number = number_of(column.names, text, size)
            if number < 0:
                with gil:
                    raise InputError(f"{text[:min(size, <size_t>80)].decode('utf-8', 'replace')!r} is not a mnemonic")
            recent[slot] = number if <size_t>number < column.names.count else 0
        (<uint16_t*>column.values)[row] = number
    return 0


cdef inline bint is_name(const Name* name, const uint8_t* text, size_t size) noexcept nogil:
    return size and name.size == size and memcmp(name.text, text, size) == 0


cdef int number_of(const Names* names, const uint8_t* text, size_t size) noexcept nogil:
    """The inverse of `write_code`, or -1."""
    cdef size_t place = names.unnamed.size, number = 0
    if place < size <= place + 5 and memcmp(names.unnamed.text, text, place) == 0:
        while place < size and c"0" <= text[place] <= c"9":
            number, place = 10 * number + text[place] - 48, place + 1
        if place == size and number <= 0xFFFF:
            return number
    for number in range(names.count):
        if is_name(&names.named[number], text, size):
            return number
    return -1


cdef class ArrowSink(Kernel):
    """Collects rows into Arrow batches that own their memory, and gives each to `deliver`."""

    cdef Columns pending  # One struct column, whose members are the fields.
    cdef size_t batch_rows
    cdef bint hears_markers

    def __init__(self, fields, size_t batch_rows, bint binary_addresses, bint hears_markers=False):
        super().__init__(Table(stateful=True))
        for field in fields:
            self.table.reads(field.name)
        self.pending = Columns([spelled_out(Type("struct", 0, tuple(fields)), binary_addresses)])
        self.batch_rows, self.hears_markers = batch_rows, hears_markers
        if hears_markers:
            self.table.hears_markers()

    @property
    def pending_bytes(self):
        return footprint(self.pending.at)

    def deliver(self, capsule):
        raise NotImplementedError

    def mark(self, label):
        """Called after the rows before a marker are delivered, if it `hears_markers`."""

    def deliver_pending(self):
        if self.pending.at.rows:
            self.deliver(move_out(self.pending.at))

    def flush(self):
        self.deliver_pending()

    def close(self, commit):
        if commit:
            self.deliver_pending()

    cdef int process(self, Batch* batch) except -1 nogil:
        cdef Column* rows = self.pending.at
        cdef size_t index
        if rows.rows == 0:  # Only now, when the last batch may have been freed, so that its pages serve again.
            restock(rows)
        for index in range(rows.child_count):
            extend(&rows.children[index], &batch.columns[index], 0, batch.rows)
        reserve(rows, rows.rows + batch.rows)
        memset(rows.valid + rows.rows, 1, batch.rows)
        rows.rows += batch.rows
        if rows.rows >= self.batch_rows or footprint(rows) >= MOST_BYTES:
            batch.pause = True
            with gil:
                self.deliver_pending()
        return 0

    cdef int on_marker(self, Batch* batch) except -1 nogil:
        if self.hears_markers:
            with gil:
                self.deliver_pending()
                self.mark(batch.label.data[:batch.label.size].decode(errors="replace") if batch.label.size else "")
        return 0
