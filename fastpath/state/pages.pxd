# Each of these raises if there is no memory.

cdef void* in_huge_pages(void* memory, size_t size) except NULL nogil  # What malloc has just returned.
cdef void* large_zeros(size_t size) except NULL nogil  # To be given to `free`.

# A table is freed by `release_table`, which needs its size. NULL is an empty one.
cdef void* new_table(size_t size, bint zeros) except NULL nogil
cdef void* grow_table(void* table, size_t before, size_t size) except NULL nogil
cdef void release_table(void* table, size_t size) noexcept nogil
