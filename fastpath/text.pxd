# Values as text. Each `write_` function takes a place in a padded buffer and returns the new end.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastpath.intrinsics cimport (
    hex_digits, load16, load32, load64, load_lanes, rarely, store32, store64, store_lanes, trailing_zeros,
)


cdef enum:
    LONGEST_SCALAR = 48  # No number, time, address or mnemonic is longer.


cdef struct Name:
    uint8_t text[31]
    uint8_t size


cdef struct Names:
    Name* named  # Indexed by number; a size of 0 means that it has no name.
    size_t count
    Name unnamed


cdef class Mnemonics:
    cdef readonly dict names
    cdef readonly str unnamed
    cdef Names table


cdef struct Clock:  # The last second written, since neighbouring rows mostly share it. Starts as zeros.
    int64_t time, day
    uint64_t fraction, left  # Nanoseconds from the start of the second to `time`, and from there to its end.
    uint8_t text[32]


cdef struct Octets:  # Each byte's text, such as "7.".
    uint32_t texts[256]
    size_t sizes[256]


cdef Octets OCTETS
cdef uint32_t[1000] TRIPLES  # The three digits of each number, as for `eight_digits`.

cdef uint8_t* write_long_uint(uint8_t* out, uint64_t value) noexcept nogil
cdef uint8_t* write_float(uint8_t* out, double value) except NULL nogil
cdef void set_clock(Clock* clock, int64_t nanoseconds) noexcept nogil
cdef uint8_t* write_seconds(uint8_t* out, int64_t nanoseconds) noexcept nogil
cdef uint8_t* write_ipv6(uint8_t* out, const uint8_t* address) noexcept nogil
cdef uint8_t* write_hex(uint8_t* out, const uint8_t* at, size_t size) noexcept nogil
cdef uint8_t* write_base64(uint8_t* out, const uint8_t* at, size_t size) noexcept nogil
cdef uint8_t* write_escaped(uint8_t* out, const uint8_t* at, size_t size, const char* special) noexcept nogil
cdef bint parse_address(const uint8_t* at, size_t size, uint8_t* address) noexcept nogil


cdef inline uint8_t* write_char(uint8_t* out, uint8_t character) noexcept nogil:
    out[0] = character
    return out + 1


cdef inline uint64_t eight_digits(uint32_t value) noexcept nogil:
    """The digits of a value below 10^8, first in the lowest byte."""
    cdef const uint32_t* triples = TRIPLES
    cdef uint32_t millions = value // 1_000_000, thousands = value // 1000
    cdef uint64_t middle = triples[thousands - 1000 * millions], last = triples[value - 1000 * thousands]
    return triples[millions] >> 8 | middle << 16 | last << 40


cdef inline uint8_t* write_uint(uint8_t* out, uint64_t value) noexcept nogil:
    if rarely(value >= 100_000_000):
        return write_long_uint(out, value)
    cdef uint64_t digits = eight_digits(value)
    cdef size_t zero_bits = trailing_zeros(digits | 1ULL << 56) & 56
    store64(out, (digits | 0x3030303030303030ULL) >> zero_bits)
    return out + 8 - zero_bits // 8


cdef inline uint8_t* write_int(uint8_t* out, int64_t value) noexcept nogil:
    if value < 0:
        return write_uint(write_char(out, c"-"), -<uint64_t>value)
    return write_uint(out, value)


cdef inline uint8_t* write_nine_digits(uint8_t* out, uint32_t value) noexcept nogil:
    cdef const uint32_t* triples = TRIPLES
    cdef uint32_t millions = value // 1_000_000, thousands = value // 1000
    store32(out, triples[millions] | 0x303030)
    store32(out + 3, triples[thousands - 1000 * millions] | 0x303030)
    store32(out + 6, triples[value - 1000 * thousands] | 0x303030)
    return out + 9


cdef inline uint8_t* write_time(uint8_t* out, int64_t nanoseconds, Clock* clock) noexcept nogil:
    """RFC 3339, with nine digits and Z."""
    if rarely(nanoseconds < clock.time or <uint64_t>(nanoseconds - clock.time) >= clock.left):
        set_clock(clock, nanoseconds)
    memcpy(out, clock.text, 20)
    return write_char(write_nine_digits(out + 20, clock.fraction + (nanoseconds - clock.time)), c"Z")


cdef inline uint8_t* write_ipv4(uint8_t* out, const uint8_t* address) noexcept nogil:
    cdef const Octets* octets = &OCTETS
    cdef size_t index, octet
    for index in range(4):
        octet = address[index]
        store32(out, octets.texts[octet])
        out += octets.sizes[octet]
    return out - 1


cdef inline uint8_t* write_mac(uint8_t* out, const uint8_t* address, size_t size) noexcept nogil:
    """One to eight bytes."""
    cdef uint8_t[16] digits
    cdef size_t index
    store_lanes(digits, hex_digits(address))
    for index in range(size):
        store32(out + 3 * index, load16(digits + 2 * index) | c":" << 16)
    return out + 3 * size - 1


cdef inline bint is_ipv4(const uint8_t* address) noexcept nogil:
    return (load64(address) | (load32(address + 8) ^ 0xFFFF0000U)) == 0


cdef inline void map_ipv4(uint8_t* address, const uint8_t* four_bytes) noexcept nogil:
    store64(address + 8, <uint64_t>load32(four_bytes) << 32 | 0xFFFF0000U)
    store64(address, 0)


cdef inline uint8_t* write_address(uint8_t* out, const uint8_t* address) noexcept nogil:
    return write_ipv4(out, address + 12) if is_ipv4(address) else write_ipv6(out, address)


cdef inline uint8_t* write_name(uint8_t* out, const Name* name) noexcept nogil:
    memcpy(out, name, sizeof(Name))
    return out + name.size


cdef inline uint8_t* write_code(uint8_t* out, const Names* names, uint16_t code) noexcept nogil:
    cdef size_t size = names.named[code].size if code < names.count else 0
    if rarely(size - 1 >= 16):
        return write_name(out, &names.named[code]) if size else write_uint(write_name(out, &names.unnamed), code)
    store_lanes(out, load_lanes(&names.named[code]))
    return out + size
