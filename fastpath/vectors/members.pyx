"""What a set is once it can be searched, and the plainest kind: exact values.

Any number of threads may search one. To change one that is shared, change a copy.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy

from fastpath.buffer cimport PADDING
from fastpath.column cimport ADDRESS_KIND, get_uint, has_offsets, span
from fastpath.intrinsics cimport prefetch
from fastpath.state.heap cimport give_block, heap_bytes, release_heap, take_block
from fastpath.state.index cimport (
    INDEX_PADDING, fetch_block, fetch_slot, index_bytes, make_place, occupy, release_index, vacate,
)
from fastpath.state.pages cimport large_zeros, new_table


cdef class Members:
    """A `step` is 1 to add entries, and -1 to take away ones that were added."""

    def read(self, bytes lines not None, int step=1):
        """Take the lines that are plainly entries. Returns each other one, with its number from 0."""
        cdef bytes padded = lines + b"\n" + bytes(PADDING)
        cdef const uint8_t* at = padded
        cdef const uint8_t* end = at + len(lines) + 1
        cdef Cursor line
        cdef size_t number = 0
        cdef bint taken
        others = []
        while at < end:
            with nogil:
                taken = True
                while taken and at < end:
                    line = cursor(at, <const uint8_t*>memchr(at, c"\n", end - at) - at)
                    taken = self.take_line(line, step)
                    at, number = at + line.left + 1, number + 1
            if not taken:
                others.append((number - 1, line.at[:line.left]))
        return others

    def finish(self):
        """Call this after changes, and before the next search."""
        with nogil:
            self.settle()

    cdef int test(self, const Column* values, uint8_t* flags, size_t rows) except -1 nogil:
        """Set the flag of each row that is a member. They start as zeros, and those of nulls do not matter."""
        raise NotImplementedError("a set needs a test method")

    cdef int take_line(self, Cursor line, int step) except -1 nogil:
        return False

    cdef int settle(self) except -1 nogil:
        return 0


cdef inline uint64_t* mark_word(const Keys* keys, uint32_t hashed) noexcept nogil:
    return keys.marks + (hashed & keys.index.mask >> 3)


cdef inline uint64_t mark_bits(uint32_t hashed) noexcept nogil:
    return 1ULL << (hashed >> 26) | 1ULL << (hashed >> 20 & 63)


cdef int mark_afresh(Keys* keys) except -1 nogil:
    cdef uint64_t* marks = <uint64_t*>large_zeros(index_bytes(&keys.index) // 8)
    cdef uint64_t slot
    free(keys.marks)
    keys.marks, keys.removed = marks, 0
    for slot in keys.index.slots[:<size_t>keys.index.mask + 1]:
        if slot:
            mark_word(keys, slot >> 32)[0] |= mark_bits(slot >> 32)
    return 0


cdef Key* insert(Keys* keys, Cursor key, bint any_case) except NULL nogil:
    """A new key has a tally of 0."""
    cdef uint32_t mask = keys.index.mask, hashed = digest(SEED, key, any_case)
    make_place(&keys.index)
    if keys.index.mask != mask or keys.removed > mask // 2:
        mark_afresh(keys)
    cdef uint64_t* slot = slot_for(keys, key, hashed, any_case)
    if not slot[0]:
        occupy(&keys.index, slot, hashed, take_block(&keys.heap, sizeof(Key) + key.left))
        key_in(keys, slot[0])[0] = Key(key.left, 0)
        memcpy(key_in(keys, slot[0]) + 1, key.at, key.left)
        mark_word(keys, hashed)[0] |= mark_bits(hashed)
    return key_in(keys, slot[0])


cdef int tally(Keys* keys, Cursor key, int step, bint any_case) except -1 nogil:
    """The key is there while its tally is above 0."""
    cdef Key* stored = insert(keys, key, any_case)
    cdef uint32_t number, hashed
    stored.tally = max(<int>stored.tally + step, 0)
    if not stored.tally:
        hashed = digest(SEED, key, any_case)
        number = <uint32_t>slot_for(keys, key, hashed, any_case)[0]
        vacate(&keys.index, hashed, number)
        give_block(&keys.heap, number, sizeof(Key) + key.left)
        keys.removed += 1
    return 0


cdef void flag_found(const Keys* shared, Probe* probes, size_t count, uint8_t* flags, bint any_case) noexcept nogil:
    """Set the flag of each probe's row if its key is there. There must be some keys."""
    cdef Keys keys  # A copy that no store can alias.
    cdef size_t index, likely = 0
    cdef uint64_t bits
    cdef Probe probe
    cdef uint32_t[CHUNK] chosen
    keys.index, keys.marks, keys.heap.base = shared.index, shared.marks, shared.heap.base
    cdef size_t is_large = keys.index.mask >= 1 << 13  # Too large for the cache.
    for index in range(count * is_large):
        prefetch(mark_word(&keys, probes[index].hash))
    for index in range(count):
        bits, chosen[likely] = mark_bits(probes[index].hash), index
        likely += mark_word(&keys, probes[index].hash)[0] & bits == bits
    for index in chosen[:likely * is_large]:
        fetch_slot(&keys.index, probes[index].hash)
    for index in chosen[:likely * is_large]:
        fetch_block(&keys.index, keys.heap.base, probes[index].hash)
    for index in chosen[:likely]:
        probe = probes[index]
        flags[probe.row] |= slot_for(&keys, cursor(probe.at, probe.size), probe.hash, any_case)[0] != 0


cdef inline void aim(Probe* probes, Column values, size_t first, size_t count, size_t width) noexcept nogil:
    cdef Seed seed = SEED
    cdef Cursor key
    cdef size_t row
    for row in range(first, first + count):
        key = cursor(values.values + row * width, width) if width else span(&values, row)
        probes[row - first] = Probe(key.at, key.left, digest(seed, key, False), row)


cdef void flag_values(const Keys* keys, const Column* values, uint8_t* flags, size_t rows) noexcept nogil:
    cdef Probe[CHUNK] probes
    cdef size_t count, first = 0
    while first < rows and keys.index.count:
        count = min(rows - first, <size_t>CHUNK)
        if has_offsets(values):  # A constant width unrolls the hash.
            aim(probes, values[0], first, count, 0)
        elif values.kind == ADDRESS_KIND:
            aim(probes, values[0], first, count, 16)
        elif values.width == 8:
            aim(probes, values[0], first, count, 8)
        else:
            aim(probes, values[0], first, count, values.width)
        flag_found(keys, probes, count, flags, False)
        first += count


cdef void* copy_of(const void* table, size_t size, size_t used) except NULL nogil:
    return memcpy(new_table(size, False), table, used)


cdef int copy_keys(Keys* copy, const Keys* keys) except -1 nogil:
    cdef size_t size = index_bytes(&keys.index)
    if keys.marks:
        copy[0] = keys[0]
        copy.marks = copy.index.slots = NULL  # In case memory runs out on the way.
        copy.heap.base = NULL
        copy.marks = <uint64_t*>memcpy(large_zeros(size // 8), keys.marks, size // 8)
        copy.index.slots = <uint64_t*>copy_of(keys.index.slots, size + INDEX_PADDING, size + INDEX_PADDING)
        copy.heap.base = <uint8_t*>copy_of(keys.heap.base, heap_bytes(keys.heap.capacity), heap_bytes(keys.heap.top))
    return 0


cdef void release_keys(Keys* keys) noexcept nogil:
    release_heap(&keys.heap)
    release_index(&keys.index)
    free(keys.marks)


@cython.final
cdef class Values(Members):
    """Values of one type, as the bytes that a column holds."""

    cdef Keys keys
    cdef uint8_t[1 << 16] narrow  # Values of one or two bytes index these flags instead.

    def __dealloc__(self):
        release_keys(&self.keys)

    def change(self, values, int step=1):
        cdef bytes padded, padding = bytes(PADDING)
        cdef Cursor key
        for value in values:
            padded = value + padding
            key = cursor(padded, len(value))
            tally(&self.keys, key, step, False)
            if key.left <= 2:
                self.narrow[key.at[0] | key.at[1] << 8] = tally_of(&self.keys, key, False) != 0

    def copy(self):
        cdef Values copy = Values()
        copy_keys(&copy.keys, &self.keys)
        memcpy(copy.narrow, self.narrow, sizeof(self.narrow))
        return copy

    cdef int test(self, const Column* values, uint8_t* flags, size_t rows) except -1 nogil:
        cdef Column a = values[0]
        cdef size_t row
        if a.width > 2:
            flag_values(&self.keys, values, flags, rows)
            return 0
        for row in range(rows):
            flags[row] = self.narrow[get_uint(&a, row)]
        return 0
