# Text as each format needs it.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from fastpath.buffer cimport copy_padded
from fastpath.cursor cimport Cursor, peek, skip
from fastpath.intrinsics cimport Lanes, equal, lane_bits, load_lanes, outside, rarely, store_lanes, trailing_zeros
from fastpath.text cimport write_char, write_escaped, write_hex


cdef enum:
    MOST_EXPANSION = 6  # Bytes written for one, besides quotes around the whole.


cdef inline size_t before_first(Lanes odd) noexcept nogil:
    return trailing_zeros(0x10000 | lane_bits(odd))


cdef inline Lanes unprintable(Lanes lanes) noexcept nogil:
    return outside(lanes, c" ", c"~")


cdef inline Lanes odd_in_json(Lanes lanes) noexcept nogil:
    return unprintable(lanes) | equal(lanes, c'"') | equal(lanes, c"\\")


cdef inline const uint8_t* first_odd_in_json(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """At or beyond `end` if there is none."""
    cdef Lanes first, second
    while at < end:
        first, second = odd_in_json(load_lanes(at)), odd_in_json(load_lanes(at + 16))
        if rarely(lane_bits(first | second)):
            return at + trailing_zeros(lane_bits(first) | lane_bits(second) << 16)
        at += 32
    return at


cdef inline uint32_t copy_for_json(uint8_t* out, const uint8_t* at) noexcept nogil:
    """Copy 16 bytes, and return a bit for each that may need an escape."""
    cdef Lanes lanes = load_lanes(at)
    store_lanes(out, lanes)
    return lane_bits(odd_in_json(lanes))


cdef inline uint8_t* write_json_text(uint8_t* out, Cursor text, bint in_csv) noexcept nogil:
    """Without the outer quotes. DEL and C1 are escaped too, since a terminal may be reading."""
    cdef size_t size
    while True:
        size = trailing_zeros(copy_for_json(out, text.at) | copy_for_json(out + 16, text.at + 16) << 16 | 1ULL << 32)
        if size >= text.left:
            return out + text.left
        out += size
        if size < 32:
            if text.at[size] == c'"' or text.at[size] == c"\\":
                out[0], out[1], out[2] = c"\\", text.at[size], c'"'
                out += 2 + (in_csv and text.at[size] == c'"')
            elif text.at[size] < 0x80 or (text.at[size] == 0xC2 and text.at[size + 1] < 0xA0):
                size += text.at[size] >> 7
                memcpy(out, b"\\u00", 4)
                out = write_hex(out + 4, text.at + size, 1)
            else:
                out += 1
            size += 1
        skip(&text, size)


cdef inline bint needs_quotes(Cursor text) noexcept nogil:
    cdef Lanes lanes
    cdef size_t start, plain
    for start in range(0, text.left, 16):
        lanes = load_lanes(text.at + start)
        plain = before_first(outside(lanes, c" ", 0xFF) | equal(lanes, c'"') | equal(lanes, c",") | equal(lanes, c";"))
        if plain < 16:
            return start + plain < text.left
    return text.left == 0  # So that it differs from a null.


cdef inline uint8_t* write_csv_text(uint8_t* out, Cursor text, bint guard) noexcept nogil:
    cdef bint quoted = needs_quotes(text)
    cdef size_t size
    if quoted:
        out = write_char(out, c'"')
    if guard and peek(&text) in b"=+-@\t\r":  # A spreadsheet would take it for a formula.
        out = write_char(out, c"'")
    if not quoted:
        return copy_padded(out, text.at, text.left)
    while True:
        store_lanes(out, load_lanes(text.at))
        size = before_first(equal(load_lanes(text.at), c'"'))
        if size >= text.left:
            return write_char(out + text.left, c'"')
        if size == 16:
            out += 16
            skip(&text, 16)
        else:
            out = write_char(out + size + 1, c'"')
            skip(&text, size + 1)


cdef inline bint is_control(const uint8_t* utf8) noexcept nogil:
    """C0, DEL and C1, and the marks that break a line or turn its direction around."""
    if utf8[0] == 0xE2:
        return (utf8[1] == 0x80 and 0xA8 <= utf8[2] <= 0xAE) or (utf8[1] == 0x81 and 0xA6 <= utf8[2] <= 0xA9)
    return utf8[0] < 0x80 or (utf8[0] == 0xC2 and utf8[1] < 0xA0)


cdef inline uint8_t* write_screen_text(uint8_t* out, Cursor text) noexcept nogil:
    cdef size_t size
    while text.left:
        store_lanes(out, load_lanes(text.at))
        size = min(before_first(unprintable(load_lanes(text.at))), text.left)
        if size == 0:
            size = min(<size_t>(1 + (text.at[0] >= 0xC0) + (text.at[0] >= 0xE0) + (text.at[0] >= 0xF0)), text.left)
            if is_control(text.at):
                out = write_escaped(out, text.at, size, b"") - size
        skip(&text, size)
        out += size
    return out
