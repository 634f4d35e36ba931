"""Decodes frames, and gives the header fields that only a single packet has."""

cimport cython
from libc.stdint cimport uint8_t

from fastpath.buffer cimport Buffer, release, space
from fastpath.cursor cimport Cursor, be16_at, be32_at, cursor, split, u8
from fastpath.kernel cimport (
    U8, U16, U32, Batch, Bool, Bytes, Counter, Kernel, Slot, Table, any_wanted, column, count, put_bool,
    put_bytes, put_u8, put_u16, put_u32, wanted,
)
from toolkits.network cimport packet as pk
from toolkits.network.frame cimport frames, reads_frames
from toolkits.network.headers.decode cimport Faults, decode_frames
from toolkits.network.packet cimport Packet, emits_packets, packets

cdef Table TABLE = Table()
cdef Slot FRAMES = reads_frames(TABLE)
cdef Slot PACKETS = emits_packets(TABLE)

cdef U8 TTL = TABLE.u8("ttl", "Time to live, or hop limit.")
cdef U8 DSCP = TABLE.u8("dscp", "Differentiated services code point.")
cdef U8 ECN = TABLE.u8("ecn", "Explicit congestion notification.")
cdef U32 IP_ID = TABLE.u32("ip_id", "IPv4 identification, or that of an IPv6 fragment.")
cdef U32 FLOW_LABEL = TABLE.u32("flow_label", "IPv6 flow label.")
cdef Bool DONT_FRAGMENT = TABLE.bool("dont_fragment", "IPv4's DF flag.")
cdef Bool MORE_FRAGMENTS = TABLE.bool("more_fragments", "This is a fragment, and not the last.")
cdef U16 FRAGMENT_OFFSET = TABLE.u16("fragment_offset", "In bytes; 0 unless this is a later fragment.")

cdef U32 TCP_SEQ = TABLE.u32("tcp_seq", "Sequence number, as sent.")
cdef U32 TCP_ACK = TABLE.u32("tcp_ack", "Acknowledgement number, as sent.")
cdef U16 TCP_WINDOW = TABLE.u16("tcp_window", "Window, not scaled.")
cdef U16 TCP_MSS = TABLE.u16("tcp_mss", "The maximum segment size option.")
cdef U8 TCP_SCALE = TABLE.u8("tcp_window_scale", "The window scale option, as a shift.")
cdef Bytes TCP_OPTIONS = TABLE.bytes("tcp_options", "All the options.", True)
cdef U8 ICMP_TYPE = TABLE.u8("icmp_type", "ICMP or ICMPv6 type.")
cdef U8 ICMP_CODE = TABLE.u8("icmp_code", "ICMP or ICMPv6 code.")
cdef U32 PAYLOAD_LENGTH = TABLE.u32("payload_length", "Bytes after the transport header, on the wire.")
cdef Bytes PAYLOAD = TABLE.bytes("payload", "The captured bytes after the transport header.", True)

cdef Bool IS_CUT = TABLE.bool("is_cut", "The capture has only the start of the frame.")
cdef U32 MIRROR_ID = TABLE.u32("mirror_id", "jmirror's second ID; the first is `tunnel_id`.", True)
cdef Bytes DATA = TABLE.bytes("data", "The captured frame.", True)

cdef Counter CUT = TABLE.counter("cut_packets", "packets that the snap length cut")
cdef Counter MALFORMED = TABLE.counter("malformed_packets", "packets with a malformed header")


@cython.final
cdef class Headers(Kernel):
    cdef Buffer decoded
    cdef bint jmirror

    def __init__(self, bint jmirror):
        super().__init__(TABLE)
        self.jmirror = jmirror

    def __dealloc__(self):
        release(&self.decoded)

    cdef int process(self, Batch* batch) except -1 nogil:
        cdef size_t row, rows = batch.rows
        cdef Packet* decoded = <Packet*>(<size_t>space(&self.decoded, rows * sizeof(Packet) + 63) + 63 & ~<size_t>63)
        cdef const Packet** out = packets(column(batch, PACKETS))
        cdef Faults faults = decode_frames(decoded, frames(column(batch, FRAMES)), rows, self.jmirror)
        count(batch, CUT, faults.cut)
        count(batch, MALFORMED, faults.malformed)
        for row in range(rows if out else 0):
            out[row] = &decoded[row]
        if any_wanted(batch, IS_CUT.index, DATA.index):
            for row in range(rows):
                put_frame(batch, row, &decoded[row])
        if any_wanted(batch, TTL.index, FRAGMENT_OFFSET.index):
            for row in range(rows):
                if decoded[row].ip:
                    put_ip(batch, row, &decoded[row])
        if any_wanted(batch, TCP_SEQ.index, PAYLOAD.index):
            for row in range(rows):
                if decoded[row].transport:
                    put_transport(batch, row, &decoded[row])
        return 0


cdef inline int put_frame(Batch* batch, size_t row, const Packet* p) except -1 nogil:
    if p.tunnel == pk.JMIRROR_TUNNEL and not p.error:
        put_u32(batch, MIRROR_ID, row, be32_at(p.ip - 4))
    put_bool(batch, IS_CUT, row, p.frame.captured < p.frame.length)
    return put_bytes(batch, DATA, row, p.frame.data, p.frame.captured)


cdef inline void put_ip(Batch* batch, size_t row, const Packet* p) noexcept nogil:
    cdef uint8_t traffic_class = p.ip[1] if p.version == 4 else be16_at(p.ip) >> 4
    put_u8(batch, TTL, row, p.ip[8 if p.version == 4 else 7])
    put_u8(batch, DSCP, row, traffic_class >> 2)
    put_u8(batch, ECN, row, traffic_class & 3)
    put_bool(batch, MORE_FRAGMENTS, row, p.has & pk.MORE_FRAGMENTS)
    put_u16(batch, FRAGMENT_OFFSET, row, p.fragment_offset)
    if p.version == 4:
        put_u32(batch, IP_ID, row, be16_at(p.ip + 4))
        put_bool(batch, DONT_FRAGMENT, row, p.ip[6] & 0x40)
    else:
        put_u32(batch, FLOW_LABEL, row, be32_at(p.ip) & 0xFFFFF)
        if p.has & pk.IS_FRAGMENT:
            put_u32(batch, IP_ID, row, p.fragment_id)


cdef inline int put_transport(Batch* batch, size_t row, const Packet* p) except -1 nogil:
    cdef Cursor options
    if p.protocol == pk.TCP:
        put_u32(batch, TCP_SEQ, row, be32_at(p.transport + 4))
        put_u32(batch, TCP_ACK, row, be32_at(p.transport + 8))
        put_u16(batch, TCP_WINDOW, row, be16_at(p.transport + 14))
        options = cursor(p.transport + 20, p.payload - p.transport - 20)
        put_bytes(batch, TCP_OPTIONS, row, options.at, options.left)
        if p.tcp_flags & pk.SYN and (wanted(batch, TCP_MSS) or wanted(batch, TCP_SCALE)):
            put_handshake_options(batch, row, options)
    elif p.protocol in (pk.ICMP, pk.ICMPV6):
        put_u8(batch, ICMP_TYPE, row, p.transport[0])
        put_u8(batch, ICMP_CODE, row, p.transport[1])
    put_u32(batch, PAYLOAD_LENGTH, row, p.payload_size + (p.lacking if pk.is_cut(p) else 0))
    return put_bytes(batch, PAYLOAD, row, p.payload, p.payload_size)


cdef void put_handshake_options(Batch* batch, size_t row, Cursor options) noexcept nogil:
    cdef uint8_t kind = u8(&options)
    cdef size_t size
    cdef Cursor value
    while kind:  # RFC 9293, 3.1: 0 ends the list, and 1 is padding.
        size = 2 if kind == 1 else u8(&options)
        value = split(&options, size - 2)
        if kind == 2 and value.left == 2:
            put_u16(batch, TCP_MSS, row, be16_at(value.at))
        elif kind == 3 and value.left == 1:
            put_u8(batch, TCP_SCALE, row, value.at[0])
        kind = u8(&options)
