from libc.stdint cimport uint8_t, uint64_t

from fastpath.buffer cimport Buffer
from fastpath.column cimport Column
from fastpath.text cimport Clock


cdef struct Word:  # Up to eight characters.
    uint64_t text
    size_t size


cdef struct Cell:  # See layouts.py.
    int action
    const uint8_t* before  # With the opening mark.
    size_t before_size, opening_size
    Word null, closing
    void* inner  # A Program.


cdef class Program:
    cdef Cell* cells
    cdef size_t cell_count, fixed_size
    cdef Word end, null  # Each with the separator.
    cdef size_t separator_size
    cdef uint8_t* widths  # NULL unless the cells are aligned.
    cdef list owned
    cdef Clock clock
    cdef Buffer slots
    cdef Column laid_out  # What an inner program has written. Only its bytes are its own.
    cdef Buffer ends, list_ends

    # Appends to `out`. `ends` (if given) gets a uint32 for where the text starts and then one for each row.
    cdef int write(
        self, const Column* columns, const uint8_t* valid, size_t rows, Buffer* out, Buffer* ends
    ) except -1 nogil
