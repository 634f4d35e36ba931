from libc.stdint cimport int64_t, uint64_t

from fastpath.buffer cimport Arena, Buffer
from fastpath.keyed cimport KeyedTable
from toolkits.network.netflow.memory cimport Key
from toolkits.network.netflow.sets cimport Set


cdef class Waiting:
    cdef KeyedTable sets, queues
    cdef uint64_t serial
    cdef Buffer woken  # Serials, each with a top bit that sorts flows after options.

    cdef int hold(self, const Key* template, const Set* s, int64_t now) except -1 nogil
    cdef int wake(self, const Key* template, bint options) except -1 nogil
    cdef void sort_woken(self) noexcept nogil
    cdef bint are_options_next(self) noexcept nogil
    cdef int take_woken(self, Set* s, Arena* arena) except -1 nogil
    cdef int64_t next_due(self) noexcept nogil
    cdef bint is_overdue(self, int64_t now) noexcept nogil
    cdef int take_oldest(self, Set* s, Arena* arena) except -1 nogil
