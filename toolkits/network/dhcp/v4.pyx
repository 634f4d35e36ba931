"""DHCP over IPv4, and BOOTP (RFC 2131)."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memchr, memcpy

from fastpath.buffer cimport space
from fastpath.column cimport Column, set_text
from fastpath.cursor cimport Cursor, be16_at, be32, be32_at, cursor, skip, split, take, u8
from fastpath.intrinsics cimport load32, rarely
from fastpath.kernel cimport (
    Address, if_wanted, put_address, put_bool, put_bytes, put_code, put_mac, put_u8, put_u16, put_u32,
)
from fastpath.text cimport map_ipv4
from toolkits.network.dhcp cimport columns as col, options as opt
from toolkits.network.dhcp.columns cimport Job, column_of, note, put_identifier, put_if_wanted, put_typed_options
from toolkits.network.dhcp.options cimport Options, put_option, put_partial_name, remember, value_of


cdef enum:
    MAGIC_COOKIE = 0x63825363
    PAD = 0
    END = 255


cdef int read_v4(Job* job, const uint8_t* at, size_t size) except -1 nogil:
    cdef Cursor c = cursor(at, size)
    cdef const uint8_t* header = take(&c, 44)
    cdef Cursor[3] areas  # Where options are, in the order in which they are read (RFC 3396, 5).
    if header == NULL:
        note(job, opt.SHORT_MESSAGE)
        return 0
    put_u32(job.batch, col.XID, job.row, be32_at(header + 4))
    put_ipv4(job, col.ASSIGNED_IP, header + 16)
    if header[2] == 6:
        put_mac(job.batch, col.CLIENT_MAC, job.row, header + 28)
    if job.wants_header:
        put_header(job, header)
    areas[2] = split(&c, 64)
    areas[1] = split(&c, 128)
    if c.overrun:
        note(job, opt.SHORT_MESSAGE)
    cdef uint32_t cookie = be32(&c)
    cdef size_t overload = 0
    areas[0] = c
    if cookie == MAGIC_COOKIE:
        overload = find_options(job, areas)
        put_typed_options(job, False)
        put_compound_options(job)
    elif cookie:
        note(job, opt.NO_MAGIC_COOKIE)
    if column_of(job, col.CLIENT_ID) != NULL and header[2] and not job.options.values[col.CLIENT_ID]:
        set_text(column_of(job, col.CLIENT_ID), job.row, header + 28, min(header[2], 16))
    if not overload & 1:
        put_c_string(job, column_of(job, col.BOOT_FILE), areas[1])
    if not overload & 2:
        put_c_string(job, if_wanted(job.batch, col.SERVER_NAME.index), areas[2])
    return 0


cdef inline void put_ipv4(Job* job, Address handle, const uint8_t* four_bytes) noexcept nogil:
    cdef uint8_t[16] address
    if load32(four_bytes):
        map_ipv4(address, four_bytes)
        put_address(job.batch, handle, job.row, address)


cdef inline int put_c_string(Job* job, Column* out, Cursor field) except -1 nogil:
    if out == NULL or field.left == 0 or field.at[0] == 0:
        return 0
    cdef const uint8_t* end = <const uint8_t*>memchr(field.at, 0, field.left)
    return put_if_wanted(job, out, cursor(field.at, end - field.at) if end else field)


cdef int put_header(Job* job, const uint8_t* header) except -1 nogil:
    put_bool(job.batch, col.IS_REPLY, job.row, header[0] == 2)
    put_u8(job.batch, col.HARDWARE_TYPE, job.row, header[1])
    put_u8(job.batch, col.HOPS, job.row, header[3])
    put_u16(job.batch, col.SECONDS, job.row, be16_at(header + 8))
    put_u16(job.batch, col.FLAGS, job.row, be16_at(header + 10))
    put_bool(job.batch, col.BROADCAST, job.row, header[10] >> 7)
    put_ipv4(job, col.CLIENT_IP, header + 12)
    put_ipv4(job, col.NEXT_SERVER, header + 20)
    put_ipv4(job, col.RELAY_IP, header + 24)
    return put_bytes(job.batch, col.HARDWARE_ADDRESS, job.row, header + 28, min(header[2], 16))


cdef inline uint8_t next_option(Job* job, Cursor* area, Cursor* value) noexcept nogil:
    """The next option's number, or END. Padding and END have no length (RFC 2132, 3)."""
    while rarely(area.left and area.at[0] == PAD):
        skip(area, 1)
    if area.left == 0 or area.at[0] == END:
        return END
    cdef const uint8_t* option = take(area, 2 + <size_t>area.at[1])  # At worst, the length is padding.
    if rarely(option == NULL):
        note(job, opt.OPTION_OVERRUN)
        return END
    value[0] = cursor(option + 2, option[1])
    return option[0]


cdef inline Py_ssize_t find_options(Job* job, const Cursor* areas) except -1 nogil:
    """Returns which of the header's fields hold options: 1 for `file`, 2 for `sname`."""
    cdef bint repeats = index_area(job, areas[0])
    cdef Cursor value = value_of(job.options, col.OVERLOAD)
    cdef size_t index, overload = u8(&value) & 3
    for index in range(1, 3):
        if rarely(overload & index):
            repeats |= index_area(job, areas[index])
    if rarely(repeats):
        join_parts(job, areas, overload)
    return overload


cdef inline bint index_area(Job* job, Cursor area) noexcept nogil:
    """Returns whether a number repeats. The size of such an option becomes that of all its parts."""
    cdef Cursor value
    cdef bint repeats = False
    cdef uint8_t number = next_option(job, &area, &value)
    while number != END:
        if not remember(job.options, number, value):
            job.options.sizes[number] += value.left
            repeats = True
        number = next_option(job, &area, &value)
    return repeats


cdef int join_parts(Job* job, const Cursor* areas, size_t overload) except -1 nogil:
    """Copy every option to one place, with its parts end to end (RFC 3396, 7)."""
    cdef Options* options = job.options
    cdef uint8_t* out = space(job.joined, areas[0].left + 192)
    cdef Cursor area, value
    cdef uint8_t number
    cdef size_t index
    for index in range(options.count):
        number = options.present[index]
        options.values[number] = out
        out += options.sizes[number]
        options.sizes[number] = 0
    for index in range(3):
        area = areas[index]
        number = next_option(job, &area, &value) if index == 0 or overload & index else END
        while number != END:
            memcpy(<uint8_t*>options.values[number] + options.sizes[number], value.at, value.left)
            options.sizes[number] += value.left
            number = next_option(job, &area, &value)
    return 0


cdef inline int put_compound_options(Job* job) except -1 nogil:
    cdef Cursor value = value_of(job.options, col.MESSAGE_TYPE_OPTION)
    if value.at and value.left != 1:
        note(job, put_option(opt.U8, value.at, value.left, False, NULL, 0))
    if value.left:
        put_code(job.batch, col.TYPE, job.row, value.at[0])
    if job.options.values[col.CLIENT_FQDN]:
        put_fqdn(job, value_of(job.options, col.CLIENT_FQDN))
    if job.options.values[col.RELAY_INFORMATION]:
        put_relay_information(job, value_of(job.options, col.RELAY_INFORMATION))
    return 0


cdef int put_fqdn(Job* job, Cursor value) except -1 nogil:
    """RFC 4702, 2. The E flag says that the name is in DNS's own encoding."""
    cdef const uint8_t* fixed = take(&value, 3)
    if fixed == NULL:
        note(job, opt.OPTION_TOO_SHORT)
        return 0
    put_u8(job.batch, col.FQDN_FLAGS, job.row, fixed[0])
    if fixed[0] & 4:
        note(job, put_partial_name(if_wanted(job.batch, col.FQDN.index), job.row, value))
    elif value.left:
        put_if_wanted(job, if_wanted(job.batch, col.FQDN.index), value)
    return 0


cdef int put_relay_information(Job* job, Cursor parts) except -1 nogil:
    """RFC 3046, 2, and RFC 3993."""
    cdef uint8_t number
    cdef size_t size
    cdef Cursor value
    while parts.left:
        number = u8(&parts)
        size = u8(&parts)
        value = split(&parts, size)
        if parts.overrun:
            note(job, opt.BAD_OPTION)
        elif number == 1:
            put_identifier(job, col.CIRCUIT_ID, value)
        elif number == 2:
            put_identifier(job, col.REMOTE_ID, value)
        elif number == 6:
            put_identifier(job, col.SUBSCRIBER_ID, value)
    return 0
