# Values of any type as bytes: to be a key, or to be kept after their batch has gone.
#
# A value starts with a byte that is 0 for null. Otherwise it is 1 or, for text, bytes and lists, one more
# than the length, where LONG stands for a length in the next four bytes. Equal values have equal bytes.

cimport cython
from libc.stdint cimport uint8_t

from fastpath.buffer cimport Buffer
from fastpath.column cimport Column, Columns
from fastpath.state.index cimport Packed


cdef int pack_value(Buffer* out, const Column* column, size_t row) except -1 nogil  # Appends.
# Sets a row that is still null, and returns the end of the value, which must have padding after it.
cdef const uint8_t* unpack_value(const uint8_t* at, Column* column, size_t row) except NULL nogil
cdef const uint8_t* skip_value(const uint8_t* at, const Column* like) noexcept nogil


@cython.final
cdef class Packer:
    """Packs whole rows of some types. As keys they are also hashed, and all zeros and all NaNs are equal."""
    cdef Columns like
    cdef bint as_keys
    cdef Buffer data, rows

    # Returns a Packed for each row, good until the next call. `columns` has one for each type.
    cdef const Packed* pack(self, const Column* columns, size_t rows) except NULL nogil
    cdef int unpack(self, const uint8_t* at, Column* columns, size_t row) except -1 nogil  # Skips the unwanted.
