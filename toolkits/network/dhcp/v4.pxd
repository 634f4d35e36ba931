from libc.stdint cimport uint8_t

from toolkits.network.dhcp.columns cimport Job


# Not a Cursor, which is passed through memory: reading one back stalls every message.
cdef int read_v4(Job* job, const uint8_t* at, size_t size) except -1 nogil
