# Templates, and records laid out by them.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from fastpath.buffer cimport Arena, Buffer
from fastpath.column cimport Column
from fastpath.cursor cimport Cursor, be16, be64_at, cursor, split, u8
from fastpath.intrinsics cimport load16
from fastpath.kernel cimport Slot, Table
from toolkits.network.netflow.sets cimport Set


cdef enum:
    VARIABLE = 65535
    MOST_FIELDS = 1024

cdef enum Role:  # Fields that say something about other fields or records.
    SAMPLER, IN_INTERFACE, OUT_INTERFACE, DIRECTION, TEMPLATE_ID, DOMAIN, SYSTEM, NAME, BOOT_TIME
    EVENT, CONNECTION, EVENT_BYTES, LINK_SECTION, IP_SECTION, FRAME_SIZE
    INTERVAL, RANDOM_INTERVAL, TAKEN, SKIPPED, SAMPLE_SIZE, POPULATION, PROBABILITY  # These give a rate.
    ROLE_COUNT


cdef struct Field:
    uint32_t enterprise
    uint32_t offset  # In a flat record.
    uint16_t number, size


cdef struct Layout:  # Followed by its fields.
    uint64_t serial  # No two layouts of a run share one.
    uint64_t numbers  # A bit for each field's number, modulo 64, which spares a flood of tiny templates most searches.
    size_t count
    size_t smallest  # Record on the wire.
    size_t stride  # Of flat records, in which a variable field is its place and size in the set.
    bint options, variable, gives_rate
    const Field* roles[<int>ROLE_COUNT]


cdef struct Run:  # A set that can be decoded. All it points to holds still while the batch is in the loop.
    Set set
    const Layout* layout  # NULL for sFlow.
    const uint8_t* records  # Flat.
    size_t count
    double rate  # Zero if it is unknown.
    const double* rates  # For each record, if they may differ.
    const uint8_t* repeats  # For each record, if any has counts that earlier records already gave.
    bint has_uptime
    void* memory


cdef Slot emits_runs(Table table)
cdef Slot reads_runs(Table table)
cdef const Layout* read_template(Cursor* c, int format, bint options, Buffer* out) except <const Layout*>-1 nogil
cdef void find_roles(Layout* layout) noexcept nogil  # Before any record is read by it.
cdef int flatten(Run* run, Arena* arena) except -1 nogil


cdef inline Run* runs(Column* column) noexcept nogil:
    return <Run*>column.values


cdef inline const Field* fields_of(const Layout* layout) noexcept nogil:
    return <const Field*>(layout + 1)


cdef inline const Field* find_field(const Layout* layout, uint32_t enterprise, uint16_t number) noexcept nogil:
    cdef const Field* fields = fields_of(layout)
    cdef size_t index
    if not layout.numbers >> number % 64 & 1:
        return NULL
    for index in range(layout.count):
        if fields[index].number == number and fields[index].enterprise == enterprise:
            return &fields[index]
    return NULL


cdef inline Cursor read_value(Cursor* c, size_t size) noexcept nogil:
    """RFC 7011, 7."""
    if size == VARIABLE:
        size = u8(c)
        if size == 255:
            size = be16(c)
    return split(c, size)


cdef inline Cursor value_in(const Run* run, size_t record, const Field* field) noexcept nogil:
    """Empty if there is no such field."""
    if field == NULL:
        return cursor(run.records, 0)
    cdef const uint8_t* at = run.records + record * run.layout.stride + field.offset
    if field.size == VARIABLE:
        return cursor(run.set.at + load16(at), load16(at + 2))
    return cursor(at, field.size)


cdef inline bint is_number(Cursor value) noexcept nogil:
    return 1 <= value.left <= 8


cdef inline uint64_t as_number(Cursor value) noexcept nogil:
    """Of any width (RFC 7011, 6.2), or else zero."""
    return be64_at(value.at) >> (64 - 8 * value.left) if is_number(value) else 0


cdef inline double as_float(Cursor value) noexcept nogil:
    cdef uint64_t wide = as_number(value)
    cdef uint32_t narrow = <uint32_t>wide
    return (<double*>&wide)[0] if value.left == 8 else (<float*>&narrow)[0] if value.left == 4 else 0


cdef inline uint64_t number_in(const Run* run, size_t record, Role role) noexcept nogil:
    return as_number(value_in(run, record, run.layout.roles[<int>role]))


cdef inline bint has(const Run* run, Role role) noexcept nogil:
    return run.layout.roles[<int>role] != NULL
