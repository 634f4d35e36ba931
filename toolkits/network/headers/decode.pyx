"""The one header decoder. Each function reads a header and returns the layer that follows it."""

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy, memset

from fastpath.cursor cimport be16, be16_at, be32, be32_at, cursor, peek, skip, take, u8
from fastpath.intrinsics cimport load16, load32, prefetch, rarely, store32, swap16
from fastpath.kernel cimport NO_TIME
from fastpath.text cimport map_ipv4
from toolkits.network cimport frame as link, packet as pk


cdef enum:  # Layers: EtherTypes, and small numbers for those that have none.
    DONE = 0
    ANY_IP = 1
    EXTENSIONS = 2
    TRANSPORT = 3
    LLC = 4
    IPV4 = 0x0800
    ARP = 0x0806
    ERSPAN_III = 0x22EB
    ETHERNET = 0x6558
    VLAN = 0x8100
    IPV6 = 0x86DD
    PPP = 0x880B
    MPLS = 0x8847
    MPLS_MULTICAST = 0x8848
    PPPOE = 0x8864
    PROVIDER_VLAN = 0x88A8
    ERSPAN = 0x88BE
    BACKBONE = 0x88E7
    FABRIC_PATH = 0x8903
    VN_TAG = 0x8926
    OLD_PROVIDER_VLAN = 0x9100

cdef enum:  # IPv6 extension headers.
    HOP_BY_HOP = 0
    ROUTING = 43
    FRAGMENT = 44
    AUTHENTICATION = 51
    DESTINATION_OPTIONS = 60

cdef enum:  # UDP ports.
    GTP_PORT = 2152
    VXLAN_PORT = 4789
    GENEVE_PORT = 6081
    LINUX_VXLAN_PORT = 8472
    JMIRROR_PORT = 30030

cdef enum:
    MOST_HEADERS = 64

# Their remainders all differ, so one look-up replaces a chain of jumps that random ports would mispredict.
cdef int[32] TUNNEL_PORTS = [-1] * 32
for port in (GTP_PORT, VXLAN_PORT, GENEVE_PORT, LINUX_VXLAN_PORT, JMIRROR_PORT):
    TUNNEL_PORTS[port % 32] = port


cdef Faults decode_frames(Packet* restrict packets, const Frame* frames, size_t count, bint jmirror) noexcept nogil:
    cdef uint32_t has = pk.MAY_BE_JMIRROR * (jmirror != 0) | pk.HAS_FRAME
    cdef const Frame* end = frames + count
    cdef Faults faults = Faults(0, 0)
    while frames < end:
        if frames + 8 < end:
            prefetch(frames[8].data + 40)
        if rarely(not decode_plain(packets, frames, has)):
            decode_any(packets, frames, has, &faults)
        packets, frames = packets + 1, frames + 1
    return faults


cdef inline void begin(Packet* p, const Frame* frame) noexcept nogil:
    p.frame = frame[0]
    # Only a part is zeroed as a run, since a longer one compiles to a string instruction that is slow to start.
    memset(&p.lacking, 0, <uint8_t*>&p.src_mac - <uint8_t*>&p.lacking)
    p.src_mac = p.ip = p.transport = p.fragment = p.payload = NULL
    p.payload_size = p.src_port = p.dst_port = 0


cdef inline bint decode_plain(Packet* p, const Frame* frame, uint32_t has) noexcept nogil:
    """A shortcut for whole, sound TCP or UDP in Ethernet and bare IP. It may read padding before it gives up."""
    cdef const uint8_t* ip = frame.data + 14
    cdef uint32_t start = load32(ip - 2)  # The EtherType, then the version and IPv4's header length.
    if rarely(frame.origin.link_type != link.LINK_ETHERNET or frame.captured < frame.length or frame.time == NO_TIME):
        return False
    begin(p, frame)
    p.src_mac, p.ip = ip - 8, ip
    has |= pk.HAS_TIME | pk.HAS_DST_MAC | pk.HAS_ETHER_TYPE | pk.HAS_IP | pk.HAS_PORTS
    if start & 0xFFFFFF == 0x450008 and not load16(ip + 6) & swap16(0x3FFF):
        p.ether_type, p.version = IPV4, 4
        map_ipv4(p.src, ip + 12)
        map_ipv4(p.dst, ip + 16)
        return plain_transport(p, ip[9], ip, 20, be16_at(ip + 2), has)
    if start & 0xF0FFFF == 0x60DD86:
        p.ether_type, p.version = IPV6, 6
        memcpy(p.src, ip + 8, 16)
        memcpy(p.dst, ip + 24, 16)
        return plain_transport(p, ip[6], ip, 40, 40 + be16_at(ip + 4), has)
    return False


cdef inline bint plain_transport(
    Packet* p, uint8_t protocol, const uint8_t* ip, size_t offset, size_t total, uint32_t has
) noexcept nogil:
    cdef const uint8_t* header = ip + offset
    cdef uint32_t ports = be32_at(header)
    cdef size_t size = 8
    if rarely(14 + total > p.frame.captured):
        return False
    if protocol == pk.TCP and header[12] >= 0x50:
        size, p.tcp_flags = 4 * (header[12] >> 4), be16_at(header + 12) & 0xFFF
        has |= pk.HAS_TCP_FLAGS
    elif rarely(protocol != pk.UDP or offset + be16_at(header + 4) != total or is_tunnel_port(ports >> 16, ports)):
        return False
    store32(&p.src_port, ports >> 16 | ports << 16)
    p.has, p.protocol, p.transport = has, protocol, header
    p.payload, p.payload_size = header + size, total - offset - size
    return offset + size <= total


cdef void decode_any(Packet* restrict p, const Frame* frame, uint32_t has, Faults* faults) noexcept nogil:
    cdef Cursor c = cursor(frame.data, frame.captured)
    begin(p, frame)
    p.has = has | pk.HAS_TIME * (frame.time != NO_TIME)
    p.lacking = max(frame.length, frame.captured) - frame.captured
    cdef int layer = ethernet(p, &c) if frame.origin.link_type == link.LINK_ETHERNET else other_link(p, &c)
    # The usual stack, in a straight line.
    if layer == VLAN:
        layer = vlan(p, &c)
    if layer == IPV4:
        layer = ipv4(p, &c)
    elif layer == IPV6:
        layer = ipv6(p, &c)
    if layer == TRANSPORT:
        layer = transport(p, &c)
    if layer != DONE:
        walk(p, c, layer)
    faults.cut += frame.captured < frame.length
    faults.malformed += p.error > pk.CUT_BY_CAPTURE


cdef void decode_reassembled(Packet* p, uint8_t protocol, Cursor whole) noexcept nogil:
    """Turn a copy of a datagram's last fragment into the datagram."""
    forget_transport(p)
    p.has &= ~(pk.IS_FRAGMENT | pk.MORE_FRAGMENTS | pk.HAS_ERROR)
    p.protocol, p.lacking, p.error, p.fragment_offset = protocol, 0, 0, 0
    walk(p, whole, EXTENSIONS if p.version == 6 else TRANSPORT)


cdef bint may_be_tunnel(const Packet* p) noexcept nogil:
    if p.protocol == pk.UDP:
        return not p.has & pk.HAS_PORTS or is_tunnel_port(p.src_port, p.dst_port)
    return p.protocol in (pk.IP_IN_IP, pk.IPV6_IN_IP, pk.GRE, pk.MPLS_IN_IP)


cdef void walk(Packet* p, Cursor c, int layer) noexcept nogil:
    for _ in range(MOST_HEADERS):
        if layer == IPV4:
            layer = ipv4(p, &c)
        elif layer == IPV6:
            layer = ipv6(p, &c)
        elif layer == TRANSPORT:
            layer = transport(p, &c)
        elif layer == ANY_IP:
            layer = IPV6 if peek(&c) >> 4 == 6 else IPV4
        elif layer == EXTENSIONS:
            layer = extension(p, &c)
        elif layer == ETHERNET:
            layer = ethernet(p, &c)
        elif layer in (VLAN, PROVIDER_VLAN, OLD_PROVIDER_VLAN):
            layer = vlan(p, &c)
        elif layer in (MPLS, MPLS_MULTICAST):
            layer = mpls(p, &c)
        elif layer == PPPOE:
            layer = PPP if skip(&c, 6) else too_short(p)
        elif layer in (BACKBONE, FABRIC_PATH):
            layer = ETHERNET if skip(&c, 4 if layer == BACKBONE else 2) else too_short(p)
        elif layer == VN_TAG:
            layer = ether_type(p, be16_at(c.at - 2)) if skip(&c, 6) else too_short(p)
        elif layer == PPP:
            layer = ppp(p, &c)
        elif layer == LLC and c.left >= 8 and be32_at(c.at) == 0xAAAA0300U and be16_at(c.at + 4) == 0:
            layer = ether_type(p, be16_at(take(&c, 8) + 6))
        else:
            return
    fault(p, pk.TOO_MANY_HEADERS)


cdef inline int fault(Packet* p, pk.HeaderError error) noexcept nogil:
    p.error = p.error or error
    p.has |= pk.HAS_ERROR
    return DONE


cdef inline int too_short(Packet* p) noexcept nogil:
    return fault(p, pk.CUT_BY_CAPTURE if p.lacking else pk.SHORT_HEADER)


cdef inline void bound(Packet* p, Cursor* c, size_t promised) noexcept nogil:
    """Believe a length field: drop padding beyond it, or note how much of it is missing."""
    if promised <= c.left:
        c.left, p.lacking = promised, 0
        return
    if promised - c.left > p.lacking:
        fault(p, pk.BAD_LENGTH)
    p.lacking = promised - c.left


# Links

cdef inline int ether_type(Packet* p, uint16_t value) noexcept nogil:
    if rarely(value < 0x600):  # A length, in IEEE 802.3.
        return LLC
    p.ether_type = value
    p.has |= pk.HAS_ETHER_TYPE
    return value


cdef inline int ethernet(Packet* p, Cursor* c) noexcept nogil:
    cdef const uint8_t* header = take(c, 14)
    if header == NULL:
        return too_short(p)
    p.src_mac = header + 6
    p.has |= pk.HAS_DST_MAC
    return ether_type(p, be16_at(header + 12))


cdef inline int other_link(Packet* p, Cursor* c) noexcept nogil:
    cdef uint32_t family, kind = p.frame.origin.link_type
    cdef const uint8_t* header = c.at
    if kind in (link.LINK_RAW, link.LINK_RAW_OLD, link.LINK_RAW_OPENBSD, link.LINK_IPV4, link.LINK_IPV6):
        return IPV6 if peek(c) >> 4 == 6 else IPV4
    if kind == link.LINK_SLL:
        return cooked(p, header + 6, be16_at(header + 4), be16_at(header + 14)) if skip(c, 16) else too_short(p)
    if kind == link.LINK_SLL2:
        return cooked(p, header + 12, header[11], be16_at(header)) if skip(c, 20) else too_short(p)
    if kind in (link.LINK_NULL, link.LINK_LOOP):
        if not skip(c, 4):
            return too_short(p)
        family = min(load32(header), be32_at(header))  # It is in the byte order of whoever captured it.
        return IPV4 if family == 2 else IPV6 if family in (10, 23, 24, 28, 30) else DONE
    if kind == link.LINK_IPOIB:
        return ether_type(p, be16_at(header + 40)) if skip(c, 44) else too_short(p)
    if kind == link.LINK_CISCO_HDLC:
        return ether_type(p, be16_at(header + 2)) if skip(c, 4) else too_short(p)
    return PPP if kind in (link.LINK_PPP, link.LINK_PPP_HDLC) else fault(p, pk.UNKNOWN_LINK_TYPE)


cdef inline int cooked(Packet* p, const uint8_t* address, size_t size, uint16_t protocol) noexcept nogil:
    if size == 6:
        p.src_mac = address
    return ether_type(p, protocol)


cdef inline int vlan(Packet* p, Cursor* c) noexcept nogil:
    cdef const uint8_t* tag = take(c, 4)
    if tag == NULL:
        return too_short(p)
    if p.has & pk.HAS_VLAN:
        p.inner_vlan = be16_at(tag) & 0xFFF
        p.has |= pk.HAS_INNER_VLAN
    else:
        p.vlan = be16_at(tag) & 0xFFF
        p.has |= pk.HAS_VLAN
    return ether_type(p, be16_at(tag + 2))


cdef inline int ppp(Packet* p, Cursor* c) noexcept nogil:
    if peek(c) == 0xFF:  # Address and control, as in HDLC.
        skip(c, 2)
    cdef uint16_t protocol = u8(c) if peek(c) & 1 else be16(c)  # RFC 1661, 6.5.
    if c.overrun:
        return too_short(p)
    return IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else MPLS if protocol == 0x281 else DONE


cdef inline int mpls(Packet* p, Cursor* c) noexcept nogil:
    cdef uint32_t entry = be32(c)
    if c.overrun:
        return too_short(p)
    if not p.has & pk.HAS_MPLS:
        p.mpls_label = entry >> 12
        p.has |= pk.HAS_MPLS
    if not entry & 0x100:
        return MPLS
    # Nothing says what follows the last label (RFC 3032), and a MAC address can start like IP.
    if looks_like_ip(p, c[0]):
        return ANY_IP
    if peek(c) >> 4 == 0 and looks_like_ethernet(c[0], 4):  # After a control word (RFC 4385).
        skip(c, 4)
        return ETHERNET
    return ETHERNET if looks_like_ethernet(c[0], 0) else DONE


cdef bint looks_like_ip(const Packet* p, Cursor c) noexcept nogil:
    cdef size_t size = c.left + p.lacking, promised
    if c.left < 8 or not (0x45 <= c.at[0] <= 0x4F or c.at[0] >> 4 == 6):
        return False
    promised = 40 + be16_at(c.at + 4) if c.at[0] >> 4 == 6 else be16_at(c.at + 2)
    return 20 <= promised <= size <= promised + 64  # Padding or a trailer may follow.


cdef bint looks_like_ethernet(Cursor c, size_t offset) noexcept nogil:
    skip(&c, offset + 12)
    return be16(&c) in (IPV4, IPV6, ARP, VLAN, PROVIDER_VLAN, OLD_PROVIDER_VLAN, MPLS, PPPOE)


# IP

cdef inline void forget_transport(Packet* p) noexcept nogil:
    p.has &= ~(pk.HAS_PORTS | pk.HAS_TCP_FLAGS)
    p.transport = p.payload = NULL
    p.payload_size = p.src_port = p.dst_port = 0


cdef inline void enter_ip(Packet* p, const uint8_t* header, uint8_t version, uint8_t protocol) noexcept nogil:
    if rarely(p.has & pk.HAS_IP):
        forget_transport(p)
        if not p.has & pk.HAS_OUTER_IP:
            memcpy(p.outer_src, p.src, 16)
            memcpy(p.outer_dst, p.dst, 16)
            p.has |= pk.HAS_OUTER_IP
    p.has |= pk.HAS_IP
    p.ip, p.version, p.protocol = header, version, protocol


cdef inline int ipv4(Packet* p, Cursor* c) noexcept nogil:
    cdef const uint8_t* header = take(c, 20)
    if header == NULL:
        return too_short(p)
    cdef size_t size = 4 * (header[0] & 15), total = be16_at(header + 2)
    if rarely(header[0] >> 4 != 4 or size < 20):
        return fault(p, pk.BAD_VERSION if header[0] >> 4 != 4 else pk.BAD_LENGTH)
    enter_ip(p, header, 4, header[9])
    map_ipv4(p.src, header + 12)
    map_ipv4(p.dst, header + 16)
    if rarely(total < size):
        if total:  # Segmentation offload leaves it at zero.
            return fault(p, pk.BAD_LENGTH)
    else:
        bound(p, c, total - 20)
    if rarely(size > 20) and not skip(c, size - 20):
        return too_short(p)
    cdef uint16_t position = be16_at(header + 6)
    if rarely(position & 0x3FFF):
        return fragment(p, c[0], be16_at(header + 4), 8 * (position & 0x1FFF), position & 0x2000, TRANSPORT)
    return TRANSPORT


cdef inline int ipv6(Packet* p, Cursor* c) noexcept nogil:
    cdef const uint8_t* header = take(c, 40)
    if header == NULL:
        return too_short(p)
    if rarely(header[0] >> 4 != 6):
        return fault(p, pk.BAD_VERSION)
    enter_ip(p, header, 6, header[6])
    memcpy(p.src, header + 8, 16)
    memcpy(p.dst, header + 24, 16)
    if be16_at(header + 4):  # Jumbograms and segmentation offload leave it at zero.
        bound(p, c, be16_at(header + 4))
    return TRANSPORT if p.protocol in (pk.TCP, pk.UDP) else EXTENSIONS


cdef inline int extension(Packet* p, Cursor* c) noexcept nogil:
    cdef uint8_t kind = p.protocol
    if kind not in (HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION_OPTIONS):
        return TRANSPORT
    cdef const uint8_t* header = take(c, 8)
    if header == NULL:
        return too_short(p)
    p.protocol = header[0]
    if kind != FRAGMENT:
        return EXTENSIONS if skip(c, header[1] * (4 if kind == AUTHENTICATION else 8)) else too_short(p)
    cdef uint16_t position = be16_at(header + 2)
    if not position & 0xFFF9 or p.has & pk.IS_FRAGMENT:  # An atomic fragment is a whole packet (RFC 6946).
        return EXTENSIONS
    return fragment(p, c[0], be32_at(header + 4), position & 0xFFF8, position & 1, EXTENSIONS)


cdef int fragment(Packet* p, Cursor c, uint32_t ident, uint16_t offset, bint more, int first) noexcept nogil:
    p.has |= pk.IS_FRAGMENT | (pk.MORE_FRAGMENTS if more else 0)
    p.fragment, p.fragment_size, p.fragment_protocol = c.at, min(c.left, <size_t>0xFFFF), p.protocol
    p.fragment_id, p.fragment_offset = ident, offset
    return DONE if offset else first


# Transports

cdef inline int transport(Packet* p, Cursor* c) noexcept nogil:
    if p.protocol == pk.UDP:
        return udp(p, c)
    if p.protocol == pk.TCP:
        return tcp(p, c)
    if p.protocol == pk.SCTP:
        read_ports(p, c[0])
        return enter_payload(p, c, 12)
    if p.protocol in (pk.ICMP, pk.ICMPV6):
        return enter_payload(p, c, 4)
    if p.has & pk.IS_FRAGMENT:  # A tunnel is entered once it has been reassembled.
        return DONE
    if p.protocol in (pk.IP_IN_IP, pk.IPV6_IN_IP):
        return enter_tunnel(p, pk.IP_TUNNEL, ANY_IP)
    if p.protocol == pk.MPLS_IN_IP:
        return enter_tunnel(p, pk.IP_TUNNEL, MPLS)
    return gre(p, c) if p.protocol == pk.GRE else DONE


cdef inline void read_ports(Packet* p, Cursor c) noexcept nogil:
    if c.left >= 4:
        p.src_port, p.dst_port = be16_at(c.at), be16_at(c.at + 2)
        p.has |= pk.HAS_PORTS


cdef inline int enter_payload(Packet* p, Cursor* c, size_t header_size) noexcept nogil:
    p.transport = take(c, header_size)
    if p.transport == NULL:
        return too_short(p)
    p.payload, p.payload_size = c.at, c.left
    return DONE


cdef inline int tcp(Packet* p, Cursor* c) noexcept nogil:
    read_ports(p, c[0])
    if rarely(c.left < 14):
        return too_short(p)
    p.tcp_flags = be16_at(c.at + 12) & 0xFFF
    p.has |= pk.HAS_TCP_FLAGS
    return enter_payload(p, c, 4 * (c.at[12] >> 4)) if c.at[12] >= 0x50 else fault(p, pk.BAD_LENGTH)


cdef inline int udp(Packet* p, Cursor* c) noexcept nogil:
    read_ports(p, c[0])
    if c.left >= 8 and not p.has & pk.IS_FRAGMENT:
        if be16_at(c.at + 4) >= 8:
            bound(p, c, be16_at(c.at + 4))
        elif be16_at(c.at + 4):  # Zero stands for more than 65,535 bytes (RFC 2675).
            return fault(p, pk.BAD_LENGTH)
    enter_payload(p, c, 8)
    if rarely(is_tunnel_port(p.src_port, p.dst_port)) and c.left >= 8 and not p.has & pk.IS_FRAGMENT:
        return udp_tunnel(p, c)
    return DONE


# Tunnels

cdef inline bint is_tunnel_port(uint16_t src_port, uint16_t dst_port) noexcept nogil:
    return TUNNEL_PORTS[dst_port % 32] == dst_port or src_port == GTP_PORT


cdef inline int enter_tunnel(Packet* p, pk.Tunnel tunnel, int layer) noexcept nogil:
    p.tunnel, p.tunnel_id = tunnel, 0
    p.has = p.has & ~pk.HAS_TUNNEL_ID | pk.HAS_TUNNEL
    return layer


cdef inline int enter_numbered_tunnel(Packet* p, pk.Tunnel tunnel, uint32_t ident, int layer) noexcept nogil:
    p.tunnel, p.tunnel_id = tunnel, ident
    p.has |= pk.HAS_TUNNEL | pk.HAS_TUNNEL_ID
    return layer


cdef inline int udp_tunnel(Packet* p, Cursor* c) noexcept nogil:
    """Any client may pick one of these ports by chance, so the header must bear the port out."""
    cdef const uint8_t* header = take(c, 8)
    cdef uint32_t second_word = be32_at(header + 4)
    if p.dst_port in (VXLAN_PORT, LINUX_VXLAN_PORT):  # RFC 7348. Extensions use its reserved bits.
        if be32_at(header) == 0x08000000 or (header[0] & 0x08 and p.src_port >= 1024):
            return enter_numbered_tunnel(p, pk.VXLAN_TUNNEL, second_word >> 8, ETHERNET)
    elif p.dst_port == GENEVE_PORT:  # RFC 8926.
        if header[0] < 0x40 and be16_at(header + 2) in (ETHERNET, IPV4, IPV6, MPLS):
            skip(c, 4 * header[0])
            return enter_numbered_tunnel(p, pk.GENEVE_TUNNEL, second_word >> 8, be16_at(header + 2))
    elif p.dst_port == JMIRROR_PORT and p.src_port != GTP_PORT:
        if p.has & pk.MAY_BE_JMIRROR and peek(c) >> 4 in (4, 6):
            return enter_numbered_tunnel(p, pk.JMIRROR_TUNNEL, be32_at(header), ANY_IP)
    elif header[0] >> 4 == 3 and header[1] == 0xFF and be16_at(header + 2) <= c.left + p.lacking:
        skip_gtp_options(c, header[0])
        if peek(c) >> 4 in (4, 6):
            return enter_numbered_tunnel(p, pk.GTP_TUNNEL, second_word, ANY_IP)
    return DONE


cdef inline void skip_gtp_options(Cursor* c, uint8_t flags) noexcept nogil:
    """3GPP TS 29.281, 5.1 and 5.2. Each part ends with the type of the next, or zero."""
    cdef bint more = flags & 7 and be32(c) & 0xFF and flags & 4
    while more:
        skip(c, 4 * <size_t>peek(c) - 1)
        more = u8(c)


cdef inline int gre(Packet* p, Cursor* c) noexcept nogil:
    """RFC 2784 and 2890, and PPTP's version 1 (RFC 2637)."""
    cdef uint16_t flags = be16(c)
    cdef uint16_t protocol = be16(c)
    skip(c, 4 if flags & 0x8000 else 0)
    cdef uint32_t key = be32(c) if flags & 0x2000 else 0
    skip(c, (4 if flags & 0x1000 else 0) + (4 if flags & 0x87 == 0x81 else 0))
    if c.overrun:
        return too_short(p)
    if flags & 0x4006 or protocol < 0x600 or not c.left + p.lacking:  # Source routes, or only a keep-alive.
        return DONE
    if protocol in (ERSPAN, ERSPAN_III):
        return erspan(p, c, protocol, flags & 0x1000)
    if flags & 0x2000:
        return enter_numbered_tunnel(p, pk.GRE_TUNNEL, key & 0xFFFF if flags & 1 else key, protocol)
    return enter_tunnel(p, pk.GRE_TUNNEL, protocol)


cdef inline int erspan(Packet* p, Cursor* c, uint16_t protocol, bint sequenced) noexcept nogil:
    """draft-foschiano-erspan. Type I has no header; some switches send type II without a sequence number."""
    if protocol == ERSPAN and not sequenced:
        if peek(c) >> 4 != 1 or looks_like_ethernet(c[0], 0) or not looks_like_ethernet(c[0], 8):
            return enter_tunnel(p, pk.ERSPAN_TUNNEL, ETHERNET)
    cdef const uint8_t* header = take(c, 8 if protocol == ERSPAN else 12)
    if header == NULL:
        return too_short(p)
    cdef int layer = ETHERNET
    if protocol == ERSPAN_III:
        skip(c, 8 if header[11] & 1 else 0)
        layer = ETHERNET if header[10] & 0x7C == 0 else ANY_IP if header[10] & 0x7C == 0x08 else DONE
    return enter_numbered_tunnel(p, pk.ERSPAN_TUNNEL, be16_at(header + 2) & 0x3FF, layer)
