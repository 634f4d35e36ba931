"""Memory for keyed state."""

from libc.stdint cimport UINT32_MAX
from libc.string cimport memset

from fastpath.state.pages cimport grow_table, release_table

cdef extern from *:
    """
    #ifndef FASTPATH_TIGHT
    #define FASTPATH_TIGHT 0
    #endif
    """
    const size_t TIGHT "FASTPATH_TIGHT"  # As in buffer.pyx.

cdef size_t SMALL = 4096, MAPPED = 256 << 10, LARGE = 4 << 20  # In units.


cdef int enlarge(Heap* heap, size_t units) except -1 nogil:
    # Memory that is not touched costs nothing, but a heap that has no mapping of its own is copied to grow.
    cdef size_t growth = 8 if SMALL < heap.capacity < LARGE else 2
    cdef size_t capacity = min(max(heap.top + units + 32, growth * heap.capacity), <size_t>UINT32_MAX)
    if capacity >= MAPPED:  # Heaps of one size can take each other's pages.
        capacity = max(capacity, LARGE)
    if UNIT * capacity < TIGHT:
        capacity = heap.top + units + 1
    if heap.top + units >= capacity:
        with gil:
            raise MemoryError("a table cannot hold more than 32 GiB")
    heap.base = <uint8_t*>grow_table(heap.base, heap_bytes(heap.capacity), heap_bytes(capacity))
    heap.capacity = capacity
    return 0


cdef void release_heap(Heap* heap) noexcept nogil:
    release_table(heap.base, heap_bytes(heap.capacity))
    memset(heap, 0, sizeof(Heap))
