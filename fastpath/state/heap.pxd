# Blocks of any size in one piece of memory. They are known by number, so the whole can move or be saved.

from libc.stdint cimport uint8_t, uint32_t

from fastpath.buffer cimport PADDING
from fastpath.intrinsics cimport leading_zeros, rarely


cdef enum:
    UNIT = 8
    EXACT_UNITS = 64  # Larger blocks are rounded up to a power of two.


cdef struct Heap:  # All zeros is empty.
    uint8_t* base  # Moves when a block is taken.
    size_t top, capacity  # In units.
    size_t used  # In bytes.
    uint32_t[EXACT_UNITS + 32] spare  # For each size, the first free block. It holds the number of the next.


cdef int enlarge(Heap* heap, size_t units) except -1 nogil
cdef void release_heap(Heap* heap) noexcept nogil


cdef inline size_t heap_bytes(size_t capacity) noexcept nogil:
    return UNIT * capacity + PADDING


cdef inline void* block(const Heap* heap, size_t number) noexcept nogil:
    return heap.base + UNIT * number


cdef inline uint32_t number_of(const Heap* heap, const void* at) noexcept nogil:
    return (<const uint8_t*>at - heap.base) // UNIT


cdef inline size_t size_class(size_t* units) noexcept nogil:
    """Rounds `units` up to what the class holds."""
    if not rarely(units[0] > EXACT_UNITS):
        return units[0]
    cdef size_t bits = 64 - leading_zeros(units[0] - 1)
    units[0] = <size_t>1 << bits
    return EXACT_UNITS + bits - 6


cdef inline uint32_t take_block(Heap* heap, size_t size) except 0 nogil:
    """The number, never 0, of a block that is not initialised. Its size must not be 0."""
    cdef size_t units = (size + UNIT - 1) // UNIT
    cdef uint32_t* spare = &heap.spare[size_class(&units)]
    cdef uint32_t number = spare[0]
    if number:
        spare[0] = (<uint32_t*>block(heap, number))[0]
    else:
        if rarely(heap.top + units >= heap.capacity):
            enlarge(heap, units)
        number = heap.top + 1
        heap.top += units
    heap.used += UNIT * units
    return number


cdef inline void give_block(Heap* heap, uint32_t number, size_t size) noexcept nogil:
    cdef size_t units = (size + UNIT - 1) // UNIT
    cdef uint32_t* spare = &heap.spare[size_class(&units)]
    (<uint32_t*>block(heap, number))[0], spare[0] = spare[0], number
    heap.used -= UNIT * units
