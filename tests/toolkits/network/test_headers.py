from random import Random

import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.contrib.gtp import GTP_U_Header, GTPPDUSessionContainer
from scapy.contrib.mpls import MPLS, EoMCW
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_RR
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import ARP, GRE, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Dot3, Ether
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN
from scapy.packet import Raw

from tests import wire
from tests.wire import CLIENT, CLIENT6, SERVER, SERVER6, rows
from toolkits import network as net

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4, V6 = IP(src=CLIENT, dst=SERVER), IPv6(src=CLIENT6, dst=SERVER6)
QUERY = UDP(sport=40000, dport=53) / Raw(wire.query())
INNER = V4 / QUERY
OUTER = ETHER / IP(src="198.51.100.1", dst="198.51.100.2")
FIVE = ("src_ip", "dst_ip", "protocol", "src_port", "dst_port")
EXPECTED = (CLIENT, SERVER, 17, 40000, 53)
MIRRORED = Raw(bytes(ETHER / INNER))

TUNNELS = [
    ("ipip", None, OUTER / INNER),
    ("gre", None, OUTER / GRE() / INNER),
    ("gre", 7, OUTER / GRE(chksum_present=1, key_present=1, seqnum_present=1, key=7) / INNER),
    ("gre", None, OUTER / GRE(proto=0x6558) / MIRRORED),
    ("erspan", None, OUTER / GRE(proto=0x88BE) / MIRRORED),
    ("erspan", 9, OUTER / GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II(session_id=9) / MIRRORED),
    ("erspan", 9, OUTER / GRE(proto=0x88BE) / Raw(bytes(ERSPAN_II(session_id=9))) / MIRRORED),
    ("erspan", 9, OUTER / GRE(proto=0x22EB) / ERSPAN_III(session_id=9) / MIRRORED),
    ("erspan", 9, OUTER / GRE(proto=0x22EB) / ERSPAN_III(session_id=9, o=1) / ERSPAN_PlatformSpecific() / MIRRORED),
    ("vxlan", 5000, OUTER / UDP(sport=9, dport=4789) / VXLAN(flags=8, vni=5000) / MIRRORED),
    ("geneve", 6, OUTER / UDP() / GENEVE(vni=6, proto=0x6558, options=[GeneveOptions(data=b"abcd")]) / MIRRORED),
    ("gtp", 77, OUTER / UDP() / GTP_U_Header(teid=77) / INNER),
    ("gtp", 77, OUTER / UDP() / GTP_U_Header(teid=77, E=1, next_ex=0x85) / GTPPDUSessionContainer() / INNER),
    ("vxlan", 1, OUTER / GRE() / V6 / UDP(sport=5000) / VXLAN(flags=8, vni=1) / MIRRORED),
]
STACKS = [
    (ETHER / Dot1Q(vlan=0) / INNER, 0, None, None),
    (ETHER / Dot1AD(vlan=10) / Dot1Q(vlan=20, prio=7) / INNER, 10, 20, None),
    (Ether(bytes(ETHER)[:12] + b"\x91\0") / Raw(bytes(Dot1Q(vlan=3) / INNER)), 3, None, None),
    (ETHER / MPLS(label=100, s=0) / MPLS(label=200) / INNER, None, None, 100),
    (ETHER / MPLS(label=100) / Raw(bytes(EoMCW())) / MIRRORED, None, None, 100),
    (ETHER / MPLS(label=100) / Raw(bytes(Ether(src="2:0:0:0:0:1", dst="45:0:0:0:0:2") / INNER)), None, None, 100),
    (ETHER / Dot1Q(vlan=5) / PPPoE() / PPP() / INNER, 5, None, None),
    (ETHER / Dot1AD(vlan=7, type=0x88E7) / Raw(bytes(4)) / MIRRORED, 7, None, None),
    (Raw(bytes(12) + b"\x89\x03" + bytes(2)) / MIRRORED, None, None, None),
    (Raw(bytes(12) + b"\x89\x26" + bytes(4) + b"\x08\0" + bytes(INNER)), None, None, None),
    (Dot3(src=ETHER.src, dst=ETHER.dst) / LLC() / SNAP() / INNER, None, None, None),
]


@pytest.mark.parametrize(("tunnel", "number", "frame"), TUNNELS)
def test_a_tunnel_gives_the_innermost_packet_and_keeps_the_outer_one(read, tunnel, number, frame):
    columns = (*FIVE, "tunnel", "tunnel_id", "outer_src_ip", "outer_dst_ip", "error")
    expected = [(*EXPECTED, tunnel, number, "198.51.100.1", "198.51.100.2", None)]
    assert rows(read([frame]), *columns) == expected
    assert rows(read([frame]).dns(), *columns) == expected


def test_tunnels_end_at_a_bounded_depth(read):
    packet = bytes(INNER)
    for _ in range(500):
        packet = wire.ip(packet, 4)
    assert rows(read([wire.ethernet(packet)]), "error") == ["too_many_headers"]


@pytest.mark.parametrize("port", [2152, 4789, 6081, 8472, 30030])
def test_a_client_that_picks_a_tunnels_port_is_not_a_tunnel(read, port):
    responses = [ident.to_bytes(2) + b"\x81\x83" + wire.query()[4:] for ident in (0, 0x0800, 0x30FF, 0x32FF)]
    frames = [wire.datagram(response, 53, port) for response in responses]
    assert rows(read(frames).dns(), "tunnel", "qname") == [(None, "example.com")] * 4


def test_jmirror_is_unwrapped_only_when_asked(save):
    path = save(wire.pcap([OUTER / UDP(dport=30030) / Raw(bytes.fromhex("00000007 00000009")) / INNER]))
    assert rows(net.read(path), "dst_port") == [30030]
    assert rows(net.read(path, jmirror=True), *FIVE, "tunnel_id", "mirror_id") == [(*EXPECTED, 7, 9)]


@pytest.mark.parametrize(
    ("link_type", "header"),
    [
        (0, b"\2\0\0\0"),
        (0, b"\0\0\0\2"),
        (108, b"\0\0\0\2"),
        (9, b"\xff\3\0\x21"),
        (101, b""),
        (104, b"\x0f\0\x08\0"),
        (228, b""),
        (113, bytes(CookedLinux(proto=0x800))),
        (276, bytes(CookedLinuxV2(proto=0x800))),
        (242, bytes(40) + b"\x08\0\0\0"),
    ],
)
def test_the_link_type_chooses_the_decoder(read, link_type, header):
    assert rows(read([header + bytes(INNER)], link_type=link_type), *FIVE) == [EXPECTED]


@pytest.mark.parametrize(("link_type", "header"), [(0, b"\x1e\0\0\0"), (0, b"\x18\0\0\0"), (101, b""), (229, b"")])
def test_ipv6_without_ethernet(read, link_type, header):
    assert rows(read([header + bytes(V6 / QUERY)], link_type=link_type), "src_ip", "dst_port") == [(CLIENT6, 53)]


@pytest.mark.parametrize("hosts", [{}, {"src": CLIENT6, "dst": SERVER6}])
def test_a_later_fragment_keeps_its_protocol_and_has_no_ports(read, hosts):
    frames = wire.fragments(bytes(QUERY), 24, **hosts)
    assert rows(read(frames), "protocol", "dst_port", "fragment_offset", "more_fragments", "error") == [
        (17, 53, 0, True, None),
        (17, None, 24, False, None),
    ]


@pytest.mark.parametrize(("frame", "vlan", "inner_vlan", "label"), STACKS)
def test_tags_and_labels(read, frame, vlan, inner_vlan, label):
    assert rows(read([frame]), *FIVE, "vlan", "inner_vlan", "mpls_label") == [(*EXPECTED, vlan, inner_vlan, label)]


def test_padding_options_and_extension_headers_are_not_payload(read):
    extensions = IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting(addresses=["::1"]) / IPv6ExtHdrFragment()
    frames = [
        bytes(ETHER / V4 / UDP(dport=9) / b"abc") + bytes(15),
        ETHER / V4 / UDP(dport=9, len=11) / b"abcdef",
        ETHER / IP(src=CLIENT, dst=SERVER, options=[IPOption_RR(routers=["0.0.0.0"])]) / UDP(dport=9) / b"abc",
        ETHER / V6 / extensions / IPv6ExtHdrDestOpt() / UDP(dport=9) / b"abc",
        ETHER / IP(src=CLIENT, dst=SERVER, len=0) / UDP(dport=9) / b"abc",
    ]
    assert rows(read(frames), "protocol", "dst_port", "payload", "error") == [(17, 9, b"abc", None)] * 5


def test_a_cut_packet_is_counted_apart_from_a_malformed_one(read):
    frames = [ETHER / INNER, bytes(ETHER / INNER)[:38], ETHER / IP(src=CLIENT, dst=SERVER, version=5)]
    stream = read(frames, snap=40)
    assert rows(stream, "length", "dst_port", "is_cut", "error") == [
        (71, 53, True, "cut_by_capture"),
        (38, 53, False, "bad_length"),
        (34, None, False, "bad_version"),
    ]
    assert stream.ledger.counted == {"cut_packets": 1, "malformed_packets": 2}


def test_the_details_of_each_header(read):
    tcp = TCP(flags="SE", seq=7, ack=8, window=9, options=[("NOP", None), ("MSS", 1400), ("WScale", 7)])
    frames = [
        ETHER / IP(src=CLIENT, dst=SERVER, ttl=3, tos=0xB9, id=4, flags="DF") / tcp,
        ETHER / IPv6(src=CLIENT6, dst=SERVER6, hlim=5, tc=0x22, fl=6) / ICMPv6EchoRequest(),
        ETHER / V4 / ICMP(type=3, code=1) / INNER,
        ETHER / V4 / SCTP(sport=1, dport=2),
        ETHER / ARP(psrc=CLIENT, pdst=SERVER, hwsrc=ETHER.src),
    ]
    found = [{k: v for k, v in row.items() if v is not None} for row in read(frames).to_arrow().to_pylist()]
    assert found[0].items() >= {
        "src_mac": ETHER.src, "dst_mac": ETHER.dst, "ttl": 3, "dscp": 46, "ecn": 1, "ip_id": 4, "tcp_flags": 0x42,
        "dont_fragment": True, "tcp_seq": 7, "tcp_ack": 8, "tcp_window": 9, "tcp_mss": 1400, "tcp_window_scale": 7,
    }.items()  # fmt: skip
    assert found[1].items() >= {"ttl": 5, "dscp": 8, "ecn": 2, "flow_label": 6, "icmp_type": 128}.items()
    assert found[2].items() >= {"protocol": 1, "icmp_type": 3, "icmp_code": 1}.items()
    assert "dst_port" not in found[2]
    assert found[3].items() >= {"protocol": 132, "src_port": 1, "dst_port": 2}.items()
    assert (found[4]["ether_type"], "src_ip" in found[4]) == (0x806, False)


def test_cutting_a_frame_anywhere_loses_fields_and_never_invents_a_payload(read):
    for frame in [bytes(case[2]) for case in TUNNELS] + [bytes(case[0]) for case in STACKS]:
        stream = read([frame[:size] for size in range(len(frame) + 1)])
        found = rows(stream, "dst_port", "payload")
        assert found[-1] == (53, wire.query())
        assert all(wire.query().startswith(payload or b"") for port, payload in found if port == 53)


def test_mutated_frames_each_give_one_row(read):
    rng = Random(1)
    seeds = [bytes(case[2]) for case in TUNNELS] + [bytes(case[0]) for case in STACKS]
    frames = [bytearray(rng.choice(seeds)) for _ in range(20_000)]
    for frame in frames:
        for _ in range(rng.randint(1, 4)):
            frame[rng.randrange(12, len(frame))] = rng.choice((0, 1, 4, 6, 17, 41, 44, 47, 255, rng.randrange(256)))
    stream = read(frames)
    assert [row[-1] for row in rows(stream, *stream.fields)] == rows(stream, "error")
    assert rows(stream, "data") == frames
    assert 0 < len(rows(stream.dns(), "qname")) < len(frames)


@pytest.mark.parametrize("snap", [262144, 70, 40])
def test_the_shortcut_for_plain_frames_agrees_with_the_way_that_tagged_ones_take(read, snap):
    rng = Random(2)
    bodies = [(17, wire.udp(bytes(30), 9, port)) for port in (53, 4789)] + [(6, wire.tcp(bytes(30), 1))]
    bodies.append((17, wire.udp(bytes(VXLAN(flags=8) / MIRRORED), 9, 4789)))
    ends = (CLIENT, SERVER), (CLIENT6, SERVER6)
    seeds = [wire.ethernet(wire.ip(body, protocol, *pair)) for protocol, body in bodies for pair in ends]
    frames = [bytearray(rng.choice(seeds) + bytes(rng.choice((0, 0, 4)))) for _ in range(20_000)]
    for frame in frames:
        for _ in range(rng.randint(0, 2)):
            at = rng.randrange(14, 68)
            frame[at] = rng.choice((0, 6, 17, frame[at] ^ 1 << rng.randrange(8), rng.randrange(64)))
        del frame[rng.choice((len(frame), len(frame), rng.randrange(14, len(frame)))) :]
    plain = read(frames, snap=snap)
    tagged = read([frame[:12] + b"\x81\0\0\7" + frame[12:] for frame in frames], snap=snap + 4)
    columns = set(plain.fields) - {"file", "length", "captured_length", "vlan", "inner_vlan", "data"}
    assert rows(plain, *columns) == rows(tagged, *columns)
