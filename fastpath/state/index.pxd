# Finds blocks of a heap by the keys in them, with open addressing.

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastpath.intrinsics cimport (
    Lanes, equal, fold_multiply, lane_bits, load64, load_lanes, prefetch, rarely, store_lanes,
)
from fastpath.state.heap cimport UNIT


cdef enum:
    INDEX_PADDING = 8  # Looking ahead reads one slot more.
    USUAL_KEY = 48  # Up to so many bytes, keys are handled alike, since a branch on their size is mispredicted.


cdef struct Packed:  # A key: a multiple of 16 bytes, padded with zeros. No key is the start of another.
    const uint8_t* at
    uint32_t size
    uint32_t hash


cdef struct Index:  # All zeros is empty. `make_place` must precede the first `probe`.
    uint64_t* slots  # The hash in the top half, and the block's number in the bottom.
    uint32_t mask, count


cdef struct Seed:
    uint64_t first, second

cdef Seed SEED  # Random, so that senders cannot choose keys that collide.


cdef int resize_index(Index* index, size_t slots) except -1 nogil
cdef void vacate(Index* index, uint32_t hashed, uint32_t number) noexcept nogil
cdef void release_index(Index* index) noexcept nogil


cdef inline uint64_t mix(Seed seed, const uint8_t* sixteen_bytes, uint64_t mixed) noexcept nogil:
    return fold_multiply(load64(sixteen_bytes) ^ seed.first, load64(sixteen_bytes + 8) ^ mixed)


cdef inline uint32_t finish_hash(uint64_t mixed) noexcept nogil:
    return <uint32_t>fold_multiply(mixed, 0x9E3779B97F4A7C15ULL)


cdef inline uint32_t hash_of(Seed seed, const uint8_t* at, size_t size) noexcept nogil:
    cdef uint64_t mixed = seed.second
    cdef size_t start
    for start in range(0, size, 16):
        mixed = mix(seed, at + start, mixed)
    return finish_hash(mixed)


cdef inline Lanes difference(const uint8_t* stored, const uint8_t* key, size_t at) noexcept nogil:
    return load_lanes(stored + at) ^ load_lanes(key + at)


cdef inline bint same_usual_key(const uint8_t* stored, Packed key) noexcept nogil:
    """Its first, middle and last 16 bytes cover it."""
    cdef size_t last = key.size - 16
    cdef Lanes ends = difference(stored, key.at, 0) | difference(stored, key.at, last)
    return lane_bits(equal(ends | difference(stored, key.at, last // 2), 0)) == 0xFFFF


cdef inline bint same_key(const uint8_t* stored, Packed key) noexcept nogil:
    cdef size_t at
    if key.size - 16U < USUAL_KEY:
        return same_usual_key(stored, key)
    for at in range(0, <size_t>key.size, 16):
        if (load64(stored + at) ^ load64(key.at + at)) | (load64(stored + at + 8) ^ load64(key.at + at + 8)):
            return False
    return True


cdef inline void copy_key(uint8_t* out, Packed key) noexcept nogil:
    cdef size_t last = <size_t>key.size - 16
    if rarely(last >= USUAL_KEY):
        if key.size:
            memcpy(out, key.at, key.size)
        return
    store_lanes(out, load_lanes(key.at))
    store_lanes(out + last // 2, load_lanes(key.at + last // 2))
    store_lanes(out + last, load_lanes(key.at + last))


cdef inline size_t index_bytes(const Index* index) noexcept nogil:
    return (<size_t>index.mask + 1) * sizeof(uint64_t) if index.slots else 0


cdef inline int make_place(Index* index) except -1 nogil:
    """Be ready for one more key."""
    if rarely(2 * <size_t>index.count >= index.mask):
        resize_index(index, 2 * (<size_t>index.mask + 1) if index.slots else 8)
    return 0


cdef inline uint64_t* probe(const Index* index, const uint8_t* keys, Packed key) noexcept nogil:
    """The slot that has the key, or else the empty one where it belongs. `keys` is where block 0's would be."""
    cdef size_t place = key.hash & index.mask
    cdef uint64_t slot = index.slots[place]
    while slot and not (slot >> 32 == key.hash and same_key(keys + UNIT * <size_t><uint32_t>slot, key)):
        place = (place + 1) & index.mask
        slot = index.slots[place]
    return index.slots + place


cdef inline void occupy(Index* index, uint64_t* slot, uint32_t hashed, uint32_t number) noexcept nogil:
    slot[0] = <uint64_t>hashed << 32 | number
    index.count += 1


# Called for the keys some rows ahead, first one and later the other, these make cache misses overlap.

cdef inline void fetch_slot(const Index* index, uint32_t hashed) noexcept nogil:
    prefetch(index.slots + (hashed & index.mask))


cdef inline void fetch_block(const Index* index, const uint8_t* base, uint32_t hashed) noexcept nogil:
    cdef const uint64_t* first = index.slots + (hashed & index.mask)
    cdef uint64_t slot = first[0] if first[0] >> 32 == hashed else first[1]
    prefetch(base + UNIT * <size_t><uint32_t>slot)
    prefetch(base + UNIT * <size_t><uint32_t>slot + 56)
