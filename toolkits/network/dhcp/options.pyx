"""Option values as columns. With no column to write to, a value is still checked."""

from libc.string cimport memcpy, memset

from fastpath.buffer cimport PADDING
from fastpath.column cimport (
    add_item, end_text, set_address, set_text, set_u8, set_u16, set_u32, start_list, start_text,
)
from fastpath.cursor cimport be16, be32, take, u8
from fastpath.text cimport map_ipv4, write_char, write_ipv4, write_uint
from toolkits.network.dns.wire cimport LONGEST_NAME, Message, afford, names_in, read_name, without_last_dot

from fastpath import schema

FORMS = {
    "bytes": (BYTES, schema.BYTES),
    "text": (TEXT, schema.TEXT),
    "bool": (BOOL, schema.BOOL),
    "u8": (U8, schema.UINT8),
    "u16": (U16, schema.UINT16),
    "u32": (U32, schema.UINT32),
    "i32": (I32, schema.INT32),
    "u16s": (U16S, schema.list_of(schema.UINT16)),
    "address": (ADDRESS, schema.ADDRESS),
    "addresses": (ADDRESSES, schema.list_of(schema.ADDRESS)),
    "names": (NAMES, schema.list_of(schema.TEXT)),
    "routes": (ROUTES, schema.list_of(schema.struct_of(network=schema.TEXT, router=schema.ADDRESS))),
    "fingerprint": (FINGERPRINT, schema.TEXT),
}


cdef Error put_option(
    Form form, const uint8_t* at, size_t size, bint v6, Column* out, size_t row
) except? BAD_RELAY nogil:
    cdef Cursor value = cursor(at, size)
    if form == NAMES:
        return put_names(out, row, value)
    if form == ROUTES:
        return put_routes(out, row, value)
    cdef size_t unit = unit_of(form, v6)
    if is_scalar(form):
        if out and value.left >= unit:  # Of one that is too long, the leading bytes count.
            put_scalar(form, value, out, row)
        return NO_ERROR if value.left == unit else OPTION_TOO_SHORT if value.left < unit else OPTION_TOO_LONG
    if not out:
        pass
    elif form == TEXT:
        put_text(out, row, value)
    elif form == BYTES:
        set_text(out, row, value.at, value.left)
    elif form == FINGERPRINT:
        put_fingerprint(out, row, value, unit)
    else:
        put_list(form, value, unit, out, row)
    return BAD_OPTION if value.left & (unit - 1) else NO_ERROR


cdef SizeRule size_rule(Form form, bint v6) noexcept nogil:
    if form in (NAMES, ROUTES):
        return SizeRule(0, 1)
    return SizeRule(0xFFFFFFFFU, unit_of(form, v6)) if is_scalar(form) else SizeRule(unit_of(form, v6) - 1, 0)


cdef inline bint is_scalar(Form form) noexcept nogil:
    return BOOL <= form <= I32 or form == ADDRESS


cdef inline size_t unit_of(Form form, bint v6) noexcept nogil:
    if form in (ADDRESS, ADDRESSES):
        return 16 if v6 else 4
    return 4 if form in (U32, I32) else 2 if form in (U16, U16S) or (form == FINGERPRINT and v6) else 1


cdef inline void set_ipv4(Column* out, size_t row, const uint8_t* four_bytes) noexcept nogil:
    map_ipv4(out.values + 16 * row, four_bytes)
    out.valid[row] = 1


cdef inline void put_scalar(Form form, Cursor value, Column* out, size_t row) noexcept nogil:
    if form == ADDRESS:
        set_ipv4(out, row, value.at)
    elif form in (U32, I32):
        set_u32(out, row, be32(&value))
    elif form == U16:
        set_u16(out, row, be16(&value))
    else:
        set_u8(out, row, value.at[0] != 0 if form == BOOL else value.at[0])


cdef inline int put_list(Form form, Cursor value, size_t unit, Column* out, size_t row) except -1 nogil:
    cdef size_t item
    start_list(out, row)
    while value.left >= unit:
        item = add_item(out, row)
        if form == U16S:
            set_u16(out.children, item, be16(&value))
        elif unit == 4:
            set_ipv4(out.children, item, take(&value, 4))
        else:
            set_address(out.children, item, take(&value, 16))
    return 0


cdef inline int put_fingerprint(Column* out, size_t row, Cursor numbers, size_t unit) except -1 nogil:
    cdef uint8_t* start = start_text(out, 4 * numbers.left)
    cdef uint8_t* end = start
    while numbers.left >= unit:
        end = write_char(write_uint(end, be16(&numbers) if unit == 2 else u8(&numbers)), c",")
    end_text(out, row, end - (end > start))
    return 0


cdef Error put_names(Column* out, size_t row, Cursor value) except? BAD_RELAY nogil:
    """Names as DNS has them, with pointers that count from the start of the option (RFC 3397, 2)."""
    cdef Message names = names_in(value, 0)
    cdef uint8_t[LONGEST_NAME + PADDING] text
    cdef uint8_t* end
    cdef size_t item
    if out:
        start_list(out, row)
    while value.left:
        end = read_name(&names, &value, text, True)
        if end == NULL or not afford(&names, (end - text) // 2, value.at):  # Two bytes can give a whole name.
            return BAD_OPTION
        if out:
            item = add_item(out, row)
            set_text(out.children, item, text, without_last_dot(text, end) - text)
    return NO_ERROR


cdef Error put_partial_name(Column* out, size_t row, Cursor labels) except? BAD_RELAY nogil:
    """A name whose last, empty label may be left off (RFC 4702, 2.3.1)."""
    cdef uint8_t[256 + PADDING] whole
    cdef uint8_t[LONGEST_NAME + PADDING] text
    if labels.left == 0:
        return NO_ERROR
    if labels.left > 255:
        return BAD_OPTION
    memcpy(whole, labels.at, labels.left)
    whole[labels.left] = 0
    labels = cursor(whole, labels.left + 1)
    cdef Message name = names_in(labels, 0)
    cdef uint8_t* end = read_name(&name, &labels, text, True)
    if end and out:
        set_text(out, row, text, without_last_dot(text, end) - text)
    return NO_ERROR if end else BAD_OPTION


cdef Error put_routes(Column* out, size_t row, Cursor value) except? BAD_RELAY nogil:
    """Each is a prefix length, only the bytes that it covers, and a router (RFC 3442)."""
    cdef uint8_t[4] network
    cdef const uint8_t* route
    cdef Column* members = out.children.children if out else NULL
    cdef size_t bits, size, item
    if out:
        start_list(out, row)
    while value.left:
        bits = u8(&value)
        size = (bits + 7) // 8
        route = take(&value, size + 4)
        if bits > 32 or route == NULL:
            return BAD_OPTION
        if out:
            memcpy(memset(network, 0, 4), route, size)
            if bits % 8:
                network[size - 1] &= 0xFF00 >> bits % 8
            item = add_item(out, row)
            end_text(members, item, write_uint(write_char(write_ipv4(start_text(members, 32), network), c"/"), bits))
            set_ipv4(members + 1, item, route + size)
    return NO_ERROR
