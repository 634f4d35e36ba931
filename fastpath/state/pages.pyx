"""Large pieces of memory, in huge pages. Keys are spread at random, so small pages would overrun the TLB."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset
from posix.mman cimport (
    MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, mremap, munmap,
)

import os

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


# Released mappings are kept for tables of their sizes, such as the next window's or the next run's. New pages cost as
# much as filling them does, and in a virtual machine whose host takes free memory back, ten times as much.

cdef struct Mapping:
    void* at
    size_t size

cdef enum:
    MOST_SPARE_PAGES = 64

cdef Mapping[MOST_SPARE_PAGES] spares  # The GIL guards them.
cdef size_t spare_count = 0


cpdef size_t spare_bytes() noexcept:
    cdef size_t index, total = 0
    for index in range(spare_count):
        total += spares[index].size
    return total


cdef void* remove_spare(size_t index) noexcept:
    global spare_count
    cdef void* at = spares[index].at
    spare_count -= 1
    spares[index] = spares[spare_count]
    return at


cpdef void release_spares() noexcept with gil:
    cdef size_t size
    while spare_count:
        size = spares[0].size
        munmap(remove_spare(0), size)


os.register_at_fork(before=release_spares)  # Or both processes would copy each page that they write.


cdef void* take_spare(size_t size) noexcept with gil:
    """If none fits, all are released, so that they do not add to new memory."""
    cdef size_t index
    for index in range(spare_count):
        if spares[index].size == size:
            return remove_spare(index)
    release_spares()
    return NULL


cdef bint keep_spare(void* at, size_t size) noexcept with gil:
    global spare_count
    if spare_bytes() + size > MOST_SPARE_PAGES * HUGE_PAGE:
        return False
    spares[spare_count] = Mapping(at, size)
    spare_count += 1
    return True


cdef void* new_table(size_t size, bint zeros) except NULL nogil:
    if size < HUGE_PAGE:
        return checked(calloc(1, size))
    cdef void* table = take_spare(mapped(size))
    if table:
        return memset(table, 0, size if zeros else 0)
    table = checked(mmap(NULL, mapped(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
    madvise(table, mapped(size), MADV_HUGEPAGE)
    return table


cdef void* grow_table(void* table, size_t before, size_t size) except NULL nogil:
    if size < HUGE_PAGE:
        return checked(realloc(table, size))
    if table == NULL:
        return new_table(size, False)
    if before >= HUGE_PAGE:
        release_spares()
        return checked(mremap(table, mapped(before), mapped(size), MREMAP_MAYMOVE))
    cdef void* larger = memcpy(new_table(size, False), table, before)
    free(table)
    return larger


cdef void release_table(void* table, size_t size) noexcept nogil:
    if table == NULL or size < HUGE_PAGE:
        free(table)
    elif not keep_spare(table, mapped(size)):
        munmap(table, mapped(size))


@cython.final
cdef class Pages:
    cdef void* table
    cdef size_t size

    def __cinit__(self, size_t size):
        self.table, self.size = new_table(size, False), size

    def __dealloc__(self):
        release_table(self.table, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.table, self.size, False, flags)


def allocate(size_t size):
    """A table for Python. It is not initialised."""
    return memoryview(Pages(size))
