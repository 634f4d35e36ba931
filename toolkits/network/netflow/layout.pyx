"""Reads templates, and gives the records of a set one size."""

from libc.string cimport memset

from fastpath.buffer cimport PADDING, allocate, copy_padded, space
from fastpath.cursor cimport be32, skip
from fastpath.intrinsics cimport store32
from toolkits.network.netflow.sets cimport IPFIX, body

from fastpath.schema import opaque

cdef object RUN = opaque(sizeof(Run))
cdef uint16_t[6] V9_SCOPES = [0, 144, 10, 141, 143, 145]  # System, interface, line card, cache, template.
cdef uint16_t[<int>ROLE_COUNT][3] ELEMENTS  # For each role, in order of preference.

for _role, _numbers in {
    SAMPLER: (48, 302), IN_INTERFACE: (10, 252), OUT_INTERFACE: (14, 253), DIRECTION: (61,),
    TEMPLATE_ID: (145,), DOMAIN: (149,), SYSTEM: (130, 131), NAME: (82, 83), BOOT_TIME: (160,),
    EVENT: (233, 40005), CONNECTION: (148,), EVENT_BYTES: (231, 85),
    LINK_SECTION: (315,), IP_SECTION: (313,), FRAME_SIZE: (312,),
    INTERVAL: (34,), RANDOM_INTERVAL: (50,), TAKEN: (305, 307), SKIPPED: (306, 308),
    SAMPLE_SIZE: (309,), POPULATION: (310,), PROBABILITY: (311,),
}.items():
    ELEMENTS[_role] = (*_numbers, 0, 0)[:3]


cdef Slot emits_runs(Table table):
    return table.column("_run", RUN, "")


cdef Slot reads_runs(Table table):
    return table.reads("_run", RUN)


cdef const Layout* read_template(Cursor* c, int format, bint options, Buffer* out) except <const Layout*>-1 nogil:
    """Read what follows a template's ID. Returns NULL if no record could be read by it."""
    cdef size_t index, count = be16(c), scopes = 0
    cdef Field field
    if options and format == IPFIX:
        skip(c, 2)  # Its scopes are elements like the rest.
    elif options:  # v9 gives two sizes in bytes (RFC 3954, 6.1).
        scopes = count // 4
        count = scopes + be16(c) // 4
    if 4 * count > c.left:
        skip(c, 4 * count)
        return NULL
    out.size = 0
    cdef Layout* layout = <Layout*>space(out, sizeof(Layout) + count * sizeof(Field))
    memset(layout, 0, sizeof(Layout))
    for index in range(count):
        field.enterprise, field.offset = 0, layout.stride
        field.number = be16(c)
        field.size = be16(c)
        if format == IPFIX and field.number & 0x8000:
            field.number, field.enterprise = field.number & 0x7FFF, be32(c)
        if index < scopes:
            field.number = V9_SCOPES[field.number] if field.number < 6 else field.number
        if field.size:  # Without the empty ones, the work for a record is bounded by its size.
            (<Field*>fields_of(layout))[layout.count] = field
            layout.count += 1
            layout.numbers |= 1ULL << field.number % 64
            layout.variable |= field.size == VARIABLE
            layout.smallest += 1 if field.size == VARIABLE else field.size
            layout.stride += 4 if field.size == VARIABLE else field.size
    if c.overrun or not 0 < layout.count <= MOST_FIELDS:
        return NULL
    layout.options = options
    if scopes and fields_of(layout).number == V9_SCOPES[1]:
        layout.roles[<int>SYSTEM] = fields_of(layout)
    out.size = sizeof(Layout) + layout.count * sizeof(Field)
    return layout


cdef void find_roles(Layout* layout) noexcept nogil:
    cdef const uint16_t* number
    cdef int role
    for role in range(<int>ROLE_COUNT):
        number = ELEMENTS[role]
        while number[0] and not layout.roles[role]:
            layout.roles[role] = find_field(layout, 0, number[0])
            number += 1
        layout.gives_rate |= role >= INTERVAL and layout.roles[role] != NULL


cdef int flatten(Run* run, Arena* arena) except -1 nogil:
    """Find the run's records. Returns False if one overruns the set. Less than a record is padding."""
    cdef const Layout* layout = run.layout
    cdef const Field* fields = fields_of(layout)
    cdef Cursor value, c = body(&run.set)
    cdef size_t index, fixed, count = 0
    run.records, run.count = c.at, c.left // layout.smallest
    if not layout.variable:
        return True
    cdef uint8_t* out = allocate(arena, run.count * layout.stride + PADDING)
    run.records = out
    while c.left >= layout.smallest:
        fixed = 0  # Bytes of the flat record that are done.
        for index in range(layout.count):
            if fields[index].size == VARIABLE:
                value = split(&c, fields[index].offset - fixed)
                copy_padded(out + fixed, value.at, value.left)
                value = read_value(&c, VARIABLE)
                store32(out + fields[index].offset, (value.at - run.set.at) | value.left << 16)
                fixed = fields[index].offset + 4
        value = split(&c, layout.stride - fixed)
        out = copy_padded(out + fixed, value.at, value.left)
        count += 1
    run.count = count
    return not c.overrun
