"""Numbers, times, addresses and mnemonics as text."""

cimport cython
from libc.math cimport fabs, signbit
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcpy, strlen
from libc.time cimport strftime, time_t, tm

from fastpath.intrinsics cimport Lanes, equal, lane_bits, leading_zeros, outside


cdef extern from "<arpa/inet.h>" nogil:
    enum: AF_INET6
    int inet_pton(int family, const char* text, void* address)

cdef extern from "<time.h>" nogil:
    tm* gmtime_r(const time_t* second, tm* parts)

cdef uint64_t ZEROS = 0x3030303030303030ULL
cdef const char* BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


cdef void fill_tables() noexcept:
    cdef uint8_t[16] text
    cdef int number, byte
    for number in range(1000):
        TRIPLES[number] = number // 100 | number // 10 % 10 << 8 | number % 10 << 16
    for byte in range(256):
        OCTETS.sizes[byte] = write_char(write_uint(text, byte), c".") - text
        OCTETS.texts[byte] = load32(text)


fill_tables()


cdef int set_name(Name* name, str text) except -1:
    cdef bytes encoded = text.encode()
    if <size_t>len(encoded) > sizeof(name.text) or encoded.strip(bytes(range(0x2D, 0x7B)).replace(b"\\", b"")):
        raise ValueError(f"a mnemonic is one word of at most {sizeof(name.text)} characters, not {text!r}")
    memcpy(name.text, <const char*>encoded, len(encoded))
    name.size = len(encoded)
    return 0


@cython.final
cdef class Mnemonics:
    """The names of a set of numbers. They are plain words, so that writers need not escape them."""

    def __cinit__(self, names, str unnamed not None):
        self.names = dict(names)
        self.unnamed = unnamed
        self.table.count = max(self.names, default=0) + 1
        self.table.named = <Name*>calloc(self.table.count, sizeof(Name))
        if self.table.named == NULL:
            raise MemoryError()
        set_name(&self.table.unnamed, unnamed)
        for number, name in self.names.items():
            set_name(&self.table.named[<uint16_t>number], name)

    def __dealloc__(self):
        free(self.table.named)

    def __reduce__(self):
        return Mnemonics, (self.names, self.unnamed)

    def __eq__(self, other):
        return isinstance(other, Mnemonics) and (self.names, self.unnamed) == (other.names, other.unnamed)

    def __hash__(self):
        return hash((len(self.names), self.unnamed))


cdef uint8_t* write_long_uint(uint8_t* out, uint64_t value) noexcept nogil:
    out = write_uint(out, value // 100_000_000)
    store64(out, eight_digits(value % 100_000_000) | ZEROS)
    return out + 8


cdef uint8_t* write_float(uint8_t* out, double value) except NULL nogil:
    """The shortest text that reads back as the same number, as Python's repr gives it."""
    cdef double magnitude = fabs(value)
    cdef uint64_t scaled, digits
    if 1e-4 <= magnitude < 1e7 or magnitude == 0:
        # Up to 15 significant digits, decimals that read back right are also the shortest.
        scaled = <int64_t>(magnitude * 1e8 + 0.5)
        if <int64_t>scaled / 1e8 == magnitude:
            out[0] = c"-"
            out = write_char(write_uint(out + (signbit(value) != 0), scaled // 100_000_000), c".")
            digits = eight_digits(scaled % 100_000_000)
            store64(out, digits | ZEROS)
            return out + 8 - (leading_zeros(digits | 1) >> 3)
    return write_repr(out, value)


cdef uint8_t* write_repr(uint8_t* out, double value) except NULL with gil:
    cdef bytes text = repr(value).encode()
    memcpy(out, <const char*>text, len(text))
    return out + len(text)


cdef void set_clock(Clock* clock, int64_t nanoseconds) noexcept nogil:
    cdef time_t second = nanoseconds // 1_000_000_000 - (nanoseconds % 1_000_000_000 < 0)
    cdef int64_t of_day = (second % 86400 + 86400) % 86400
    cdef tm parts
    if not clock.left or second - of_day != clock.day:
        strftime(<char*>clock.text, sizeof(clock.text), "%Y-%m-%dT", gmtime_r(&second, &parts))
    # Laid out as the number HH0MM0SS, whose two spare zeros become colons.
    cdef uint64_t digits = eight_digits(of_day // 3600 * 1_000_000 + of_day // 60 % 60 * 1000 + of_day % 60)
    store64(clock.text + 11, digits + 0x30303A30303A3030ULL)
    clock.text[19] = c"."
    clock.time, clock.day = nanoseconds, second - of_day
    clock.fraction = nanoseconds - second * 1_000_000_000
    clock.left = 1_000_000_000 - clock.fraction


cdef uint8_t* write_seconds(uint8_t* out, int64_t nanoseconds) noexcept nogil:
    cdef uint64_t magnitude = nanoseconds
    if nanoseconds < 0:
        out = write_char(out, c"-")
        magnitude = -magnitude
    out = write_char(write_uint(out, magnitude // 1_000_000_000), c".")
    out = write_nine_digits(out, magnitude % 1_000_000_000)
    while out[-1] == c"0" and out[-2] != c".":
        out -= 1
    return out


cdef uint8_t* write_ipv6(uint8_t* out, const uint8_t* address) noexcept nogil:
    """RFC 5952: no leading zeros, and the first longest run of two or more zero groups becomes `::`."""
    cdef Lanes octets = load_lanes(address)
    cdef uint32_t zero = lane_bits(equal(octets, 0)), small = ~lane_bits(outside(octets, 0, 15))
    # These have two bits for each group: whether its first byte is zero, whether both are, and its leading zeros.
    cdef uint32_t first = zero & 0x5555, runs = first & zero >> 1
    cdef uint32_t leading = (small & 0x5555) + first + (first & small >> 1)
    cdef uint8_t[36] digits
    cdef int start, length = 2
    store_lanes(digits, hex_digits(address))
    store_lanes(digits + 16, hex_digits(address + 8))
    runs &= runs >> 2
    if not runs:
        return write_groups(out, digits, leading, 0, 8) - 1
    if is_ipv4(address):
        memcpy(out, b"::ffff:", 7)
        return write_ipv4(out + 7, address + 12)
    while runs & runs >> 2:
        runs &= runs >> 2
        length += 1
    start = trailing_zeros(runs) >> 1
    out = write_groups(out, digits, leading, 0, start) if start else write_char(out, c":")
    return write_groups(write_char(out, c":"), digits, leading, start + length, 8) - (start + length < 8)


cdef inline uint8_t* write_groups(
    uint8_t* out, const uint8_t* digits, uint32_t leading, int first, int last
) noexcept nogil:
    cdef size_t zeros
    cdef int group
    for group in range(first, last):
        zeros = leading >> 2 * group & 3
        store32(out, load32(digits + 4 * group + zeros))
        out = write_char(out + 4 - zeros, c":")
    return out


cdef uint8_t* write_hex(uint8_t* out, const uint8_t* at, size_t size) noexcept nogil:
    cdef size_t start
    for start in range(0, size, 8):
        store_lanes(out + 2 * start, hex_digits(at + start))
    return out + 2 * size


cdef uint8_t* write_base64(uint8_t* out, const uint8_t* at, size_t size) noexcept nogil:
    cdef uint32_t bits
    cdef size_t start, left
    for start in range(0, size, 3):
        left = size - start
        bits = at[start] << 16 | (at[start + 1] << 8 if left > 1 else 0) | (at[start + 2] if left > 2 else 0)
        out[0] = BASE64[bits >> 18]
        out[1] = BASE64[bits >> 12 & 63]
        out[2] = BASE64[bits >> 6 & 63] if left > 1 else c"="
        out[3] = BASE64[bits & 63] if left > 2 else c"="
        out += 4
    return out


cdef uint8_t* write_escaped(uint8_t* out, const uint8_t* at, size_t size, const char* special) noexcept nogil:
    r"""Any bytes as printable ASCII, up to four times as long, with nothing lost (RFC 1035, 5.1).

    A backslash, or a character in `special`, gets a backslash in front. An unprintable byte, or a
    space that is in `special`, becomes `\DDD`.
    """
    cdef const uint8_t* end = at + size
    cdef size_t index, plain, pending, count = strlen(special)
    cdef Lanes lanes, odd
    while at < end:
        lanes = load_lanes(at)
        store_lanes(out, lanes)
        odd = outside(lanes, c" ", c"~") | equal(lanes, c"\\")
        for index in range(count):
            odd = odd | equal(lanes, special[index])
        if end - at > 16 and not lane_bits(odd):  # A fixed step, so that the next load need not wait for this one.
            at, out = at + 16, out + 16
            continue
        plain = min(<size_t>trailing_zeros(lane_bits(odd) | 0x10000), <size_t>(end - at))
        at += plain
        out += plain
        pending = lane_bits(odd) >> plain
        while pending and at < end:  # The rest of the vector goes by the byte, as binary data has many of these.
            out[0] = c"\\"
            if not pending & 1:
                out = write_char(out, at[0])
            elif c" " < at[0] <= c"~":
                out = write_char(out + 1, at[0])
            else:
                store32(out + 1, (eight_digits(at[0]) | ZEROS) >> 40)
                out += 4
            at, pending = at + 1, pending >> 1
    return out


cdef bint parse_address(const uint8_t* at, size_t size, uint8_t* address) noexcept nogil:
    """Read IPv4 or IPv6 text into 16 bytes, or return False."""
    cdef char[64] terminated
    if parse_ipv4(at, at + size, address):
        return True
    if size >= sizeof(terminated) or memchr(at, 0, size):
        return False
    memcpy(terminated, at, size)
    terminated[size] = 0
    return inet_pton(AF_INET6, terminated, address) == 1


cdef inline bint parse_ipv4(const uint8_t* at, const uint8_t* end, uint8_t* address) noexcept nogil:
    cdef uint8_t[4] octets
    cdef const uint8_t* start
    cdef unsigned index, octet
    for index in range(4):
        start, octet = at, 0
        while at < end and c"0" <= at[0] <= c"9" and octet <= 255:
            octet = 10 * octet + at[0] - c"0"
            at += 1
        if at == start or octet > 255 or (start[0] == c"0" and at - start > 1):
            return False
        octets[index] = octet
        if index < 3:
            if at == end or at[0] != c".":
                return False
            at += 1
    map_ipv4(address, octets)
    return at == end
