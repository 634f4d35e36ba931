"""Growing a hash index, and removing from it."""

from fastpath.state.pages cimport new_table, release_table

import os

SEED = Seed(int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(8)))


cdef int resize_index(Index* index, size_t size) except -1 nogil:
    if size >> 32:
        with gil:
            raise MemoryError("a table cannot hold more than a billion keys")
    cdef uint64_t* slots = <uint64_t*>new_table(size * sizeof(uint64_t) + INDEX_PADDING, True)
    cdef size_t old, place
    for old in range(index_bytes(index) // sizeof(uint64_t)):
        if index.slots[old]:
            place = index.slots[old] >> 32 & (size - 1)
            while slots[place]:
                place = (place + 1) & (size - 1)
            slots[place] = index.slots[old]
    release_table(index.slots, index_bytes(index) + INDEX_PADDING)
    index.slots, index.mask = slots, size - 1
    return 0


cdef void vacate(Index* index, uint32_t hashed, uint32_t number) noexcept nogil:
    cdef size_t mask = index.mask, hole = hashed & mask
    while <uint32_t>index.slots[hole] != number:
        hole = (hole + 1) & mask
    cdef size_t place = (hole + 1) & mask
    while index.slots[place]:  # Close the hole with any slot that had to probe past it.
        if (place - (index.slots[place] >> 32)) & mask >= (place - hole) & mask:
            index.slots[hole], hole = index.slots[place], place
        place = (place + 1) & mask
    index.slots[hole] = 0
    index.count -= 1


cdef void release_index(Index* index) noexcept nogil:
    release_table(index.slots, index_bytes(index) + INDEX_PADDING)
    index[0] = Index(NULL, 0, 0)
