"""Large pieces of memory, in huge pages. Keys are spread at random, so small pages would overrun the TLB."""

from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy
from posix.mman cimport (
    MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, mremap, munmap,
)

cdef extern from "<sys/mman.h>":
    enum: MREMAP_MAYMOVE

cdef size_t PAGE = 4096, HUGE_PAGE = 2 << 20
cdef size_t MALLOC_MAPS = 32 << 20  # Anything smaller may share its pages, and so cannot count on huge ones.


cdef void* checked(void* memory) except NULL nogil:
    if memory == NULL or memory == MAP_FAILED:
        with gil:
            raise MemoryError()
    return memory


cdef void* in_huge_pages(void* memory, size_t size) except NULL nogil:
    cdef size_t offset = <size_t>checked(memory) % PAGE
    if size >= MALLOC_MAPS:
        madvise(<uint8_t*>memory - offset, size + offset, MADV_HUGEPAGE)
    return memory


cdef void* large_zeros(size_t size) except NULL nogil:
    return in_huge_pages(calloc(1, size), size)


cdef inline size_t mapped(size_t size) noexcept nogil:
    """Linux aligns a mapping to huge pages if it is a whole number of them."""
    return size + -size % HUGE_PAGE


cdef void* table_of_zeros(size_t size) except NULL nogil:
    if size < HUGE_PAGE:
        return checked(calloc(1, size))
    cdef void* table = checked(mmap(NULL, mapped(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
    madvise(table, mapped(size), MADV_HUGEPAGE)
    return table


cdef void* grow_table(void* table, size_t before, size_t size) except NULL nogil:
    if size < HUGE_PAGE:
        return checked(realloc(table, size))
    if table == NULL:
        return table_of_zeros(size)
    if before >= HUGE_PAGE:
        return checked(mremap(table, mapped(before), mapped(size), MREMAP_MAYMOVE))
    cdef void* larger = memcpy(table_of_zeros(size), table, before)
    free(table)
    return larger


cdef void release_table(void* table, size_t size) noexcept nogil:
    if table and size >= HUGE_PAGE:
        munmap(table, mapped(size))
    else:
        free(table)
