from libc.stdint cimport uint8_t

from fastpath.cursor cimport Cursor
from toolkits.network.frame cimport Frame
from toolkits.network.packet cimport Packet


cdef struct Faults:  # Counts of packets.
    size_t cut, malformed


cdef Faults decode_frames(Packet* restrict packets, const Frame* frames, size_t count, bint jmirror) noexcept nogil
cdef void decode_reassembled(Packet* packet, uint8_t protocol, Cursor whole) noexcept nogil
cdef bint may_be_tunnel(const Packet* first_fragment) noexcept nogil
