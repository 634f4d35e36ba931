"""Costly input meets the caps and budgets of docs/limits.md, and input that is only unusual does not."""

import json
import lzma
import os
import struct
import subprocess
import sys
import zlib
from itertools import islice
from random import Random

import pytest
from dns import reversename, rrset
from dns.message import Message

from fastpath.errors import InputError
from pyops import LossWarning
from tests import wire, worst_cases
from tests.flow_exports import Template, export, frames
from tests.toolkits.network.test_files import interface, packet, section
from tests.toolkits.network.test_geo_files import CITY, with_record
from tests.wire import rows
from tests.worst_cases import CASES, COMPRESSORS, LONG_NAME, ODD_NAME, asking, connections, dns, record, responses
from toolkits import network as net
from toolkits.network.geoip import files
from toolkits.network.geoip.build import build

MIB = 1 << 20
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")  # It keeps what is freed.
MEASURE = """
import json, os, re, sys, warnings
import pyarrow  # Many small zstd frames need it.
from toolkits import network as net

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

def run(path):
    packets = net.read(path)
    return (packets if sys.argv[1] == "packets" else getattr(packets, sys.argv[1])()).write(os.devnull).run()

warnings.simplefilter("ignore")
run(sys.argv[2])
before, ledger = peak(), run(sys.argv[3]).as_dict()
print(json.dumps([peak() - before, ledger]))
"""


@pytest.fixture
def growth(save):
    """How much more memory a file takes than an empty one, in a process of its own, and its ledger."""

    def growth(table, data):
        paths = save(wire.pcap([])), save(data)
        grown, ledger = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, table, *paths], timeout=120))
        paths[1].unlink()
        return 0 if SANITIZED else grown, ledger

    return growth


@pytest.mark.parametrize(
    ("case", "table", "size", "caps", "counter"),
    [
        ("fragment_flood", "dns", 8, 16, "evicted_fragments"),
        ("gap_flood", "dns", 20, 24, "evicted_segments"),
        ("template_flood", "netflow", 18, 256, "evicted_templates"),
        ("small_sets_without_templates", "netflow", 12, 256, "evicted_sets"),
    ],
)
def test_a_flood_stays_near_the_cap_and_is_counted(growth, case, table, size, caps, counter):
    grown, ledger = growth(table, worst_cases.capture(CASES[case][0](), size * MIB))
    assert {**ledger["dropped"], **ledger["missed"]}[counter] > 10_000
    assert grown < (1.5 * caps + 4) * MIB


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_a_compressed_bomb_is_read_a_piece_at_a_time(growth, compress):
    member = compress(wire.pcap([bytes(250_000)] * 4)[24:])
    grown, ledger = growth("packets", compress(wire.pcap([])) + member * 100)
    assert ledger["packets"] == 400 and grown < 24 * MIB


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_many_small_members_are_read_whole_up_to_where_they_are_cut_off(save, compress):
    rng = Random(1)
    payloads = [rng.randbytes(rng.choice([1, 9, 1400])) for _ in range(200)]
    records = [wire.pcap([wire.datagram(payload)])[24:] for payload in payloads]
    empty = compress(b"")
    members = (compress(each) + empty * rng.randrange(40) + bytes(rng.choice([0, 4])) for each in records)
    data = compress(wire.pcap([])) + b"".join(members)
    assert rows(net.read(save(data)), "payload") == payloads
    stream = net.read(save(data + compress(records[0])[:11]))
    assert rows(stream, "payload") == payloads and stream.ledger.dropped == {"cut_off": 1}


REFUSALS = """
import os, re, sys
from pyops import InputError
from toolkits import network as net
from toolkits.network.geoip import geo

def refusal(path):
    try:
        geo(path) if path.endswith("mmdb") else net.read(path).write(os.devnull).run(workers=1)
    except InputError as error:
        return error

def peak():
    return int(re.search(r"VmPeak:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

assert not any(map(refusal, sys.argv[1:3]))
before = peak()
print(*map(refusal, sys.argv[3:]), peak() - before, sep="\\n")
"""


def absurd_captures(size):
    start, length = section() + interface(), size.to_bytes(4, "little")
    yield from (wire.pcap([], snap=snap) + bytes(8) + length * 2 + bytes(99) for snap in (0, 65535, size, 2**32 - 1))
    yield from (start + struct.pack("<I", kind) + length + bytes(99) for kind in (1, 2, 3, 4, 6, 0xBAD))
    yield start[:4] + length + start[8:]
    yield start + packet(b"x")[:20] + length * 2 + packet(b"x")[28:]


def absurd_databases(sound):
    most = b"\xff" * 3  # A size of 16 million, which follows a type.
    yield from (with_record(CITY + kind + most) for kind in (b"\x5f", b"\x9f", b"\xff", b"\x1f\4"))
    yield from (sound[: sound.index(files.MARKER)] + files.MARKER + kind + most for kind in (b"\xff", b"\xe1\x5f"))
    at = sound.index(b"node_count") + 10
    for count in b"\xc4" + b"\xff" * 4, b"\x08\2" + b"\xff" * 8:
        yield sound[:at] + count + sound[at + 1 + (sound[at] & 31) :]


def test_absurd_lengths_are_refused_before_memory_is_set_aside_for_them(save):
    sound = build({"1.0.0.0/8": {"city": "x"}})
    paths = [save(data) for size in (1 << 27, 2**31 - 4, 2**31, 2**32 - 4) for data in absurd_captures(size)]
    paths += [save(data, f"{number}.mmdb") for number, data in enumerate(absurd_databases(sound))]
    command = [sys.executable, "-c", REFUSALS, save(wire.pcap([b"x"])), save(sound, "sound.mmdb"), *paths]
    *said, grown = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert [path.name for path, line in zip(paths, said, strict=True) if path.name not in line] == []
    assert int(grown) < 100 * MIB or SANITIZED  # Of addresses, so memory that is never touched counts too.


def test_a_header_cannot_ask_for_a_huge_window(save):
    xz = bytearray(lzma.compress(wire.pcap([])))
    xz[16] = 40  # A dictionary of 4 GiB, in the first block's header.
    xz[20:24] = zlib.crc32(xz[12:20]).to_bytes(4, "little")
    for data in xz, b"\x28\xb5\x2f\xfd\0\xa8" + bytes(30):  # And a window of 2 GiB.
        with pytest.raises(InputError, match=r"cannot be read: .*[Mm]emory"):
            net.read(save(data)).to_arrow()


def first(case, count):
    return list(islice(CASES[case][0](), count))


@pytest.mark.parametrize(
    "case", ["pointer_chains", "many_labels", "names_that_expand", "questions_that_expand", "full_bitmaps"]
)
def test_dns_that_expands_too_far_is_a_row_that_says_so_whichever_columns_are_wanted(read, case):
    stream = read(first(case, 3)[-1:]).dns()
    [(error, offset)] = rows(stream, "error", "error_offset")
    assert error == "expands_too_far"
    assert rows(stream, "error", "error_offset", "answers", "questions", "cname")[0][:2] == (error, offset)


@pytest.mark.parametrize("seed", range(3))
def test_the_budget_for_names_runs_out_at_the_same_place_for_any_columns(read, seed):
    rng = Random(seed)

    def message():
        data, starts = bytearray(), [12]

        def name():
            labels = [bytes([size]) + rng.choice((b"a", b"a", b"\1")) * size for size in rng.choices((1, 9, 30), k=3)]
            ending = (0xC000 | rng.choice(starts)).to_bytes(2) if data else b"\0"
            starts.append(12 + len(data))
            return b"".join(labels[: rng.choice((0, 0, 0, 0, 1, 3)) if data else 3]) + ending

        data += asking(name())
        for _ in range(60):
            data += name() + record(5, b"", b"")[:-2] + bytes(2)
            target, at = name(), len(data)
            data[at - 2 :] = worst_cases.vector(target)
        return wire.datagram(dns(b"", *[b""] * 60) + data, 53, 40000)

    stream = read([message() for _ in range(200)]).dns()
    alone = rows(stream, "error", "error_offset")
    assert {None, "expands_too_far"} <= {error for error, _ in alone}
    assert [row[:2] for row in rows(stream, "error", "error_offset", "answers", "cname")] == alone


def test_dns_that_real_servers_compress_hard_is_whole(read):
    addresses, zone = [number.to_bytes(4) for number in range(80)], wire.labels("8.b.d.0.1.0.0.2.ip6.arpa")
    hosts = [record(12, b"\xc0\x0c", b"\1%x\1%x\xc0\x2a" % divmod(number, 16)) for number in range(256)]
    messages = [
        dns(asking(LONG_NAME), *(record(1, address) for address in addresses)),
        dns(asking(ODD_NAME), record(16, b"\3abc")),
        dns(asking(b"\1a\0"), record(5, LONG_NAME), *(record(1, address, b"\xc0\x1f") for address in addresses)),
        dns(asking(b"\0"), record(47, b"\0\0\x20" + b"\xff" * 32)),
        dns(asking(zone), record(12, b"\0", b"\1f" * 22 + b"\xc0\x0c"), *hosts),
    ]
    assert rows(read(islice(responses(*messages), 5)).dns(), "error") == [None] * 5


def whole_answers(read, records):
    """Whether they all come out, once dnspython has compressed them into one message with no question."""
    message = Message()
    message.answer = [rrset.from_text(owner, 60, "IN", kind, data) for owner, kind, data in records]
    [(error, answers)] = rows(read([wire.datagram(message.to_wire(), 53, 40000)]).dns(), "error", "answers")
    return error is None and len(answers) == len(records)


def test_a_transfer_of_a_deep_reverse_zone_is_whole(read):
    subnets = [f"2001:db8::{(1 << bit).to_bytes(10).hex(':', 2)}" for bit in range(76, 8, -4)]  # A pointer for each.
    owners = map(reversename.from_address, subnets + [f"2001:db8::{number:x}" for number in range(900)])
    assert whole_answers(read, [(owner, "PTR", f"{name}.example.com.") for owner in owners for name in "ab"])


def test_a_large_mdns_answer_with_names_in_another_script_is_whole(read):
    records = []
    for number in range(40):
        label = "".join(f"\\{byte:03}" for byte in f"大きなリビングルームのスピーカー {number}".encode())
        name, host = f"{label}._airplay._tcp.local.", f"speaker-{number}.local."
        records += [("_airplay._tcp.local.", "PTR", name), (name, "SRV", f"0 0 7000 {host}"), (name, "TXT", '""')]
        records += [(name, "NSEC", f"{name} TXT SRV"), (host, "A", "10.0.0.1"), (host, "NSEC", f"{host} A")]
    assert whole_answers(read, records)


def test_a_collector_that_starts_among_thousands_of_exporters_loses_nothing(read):
    templates = [Template((1, 4), *[(number, 4) for number in range(352, 376)], ident=256 + n) for n in range(10)]
    [data], [described] = (
        frames(export(9, *(each.data(range(25)) for each in templates))),
        frames(export(9, *templates)),
    )
    sent = [each for frame in (data, described, data) for each in islice(worst_cases.from_everywhere(frame), 6000)]
    flows = read(sent).netflow().select("bytes")
    assert flows.to_arrow().num_rows == 120_000 and not flows.ledger.total("missed").get("evicted_templates")


def test_a_search_list_that_expands_too_far_is_a_bad_option(read):
    usual = wire.labels("engineering.campus.example.com") + b"".join(b"\3a%02d\xc0\0" % n for n in range(36))
    messages = first("search_lists_that_expand", 1) + first("search_lists_of_short_names", 1)
    stream = read([*messages, next(worst_cases.dhcp(worst_cases.in_parts(119, usual)))]).dhcp()
    assert rows(stream, "error") == ["bad_option", "bad_option", None]


@pytest.mark.parametrize(
    "case",
    [
        "template_flood",
        "templates_that_keep_changing",
        "sets_without_templates",
        "one_byte_records",
        "tiny_option_records",
    ],
)
def test_sets_that_cost_too_much_are_counted(read, case):
    stream = read(first(case, 2)).netflow()
    rows(stream, "bytes")
    assert stream.ledger.total("dropped")["too_costly"] > 0


def test_a_datagram_full_of_small_sets_waits_whole_for_its_template(read):
    template = Template((8, 4), (12, 4), (1, 4))
    stream = read(frames(export(10, *[template.data((1, 2, 3))] * 85), export(10, template))).netflow()
    assert rows(stream, "bytes") == [3] * 85


def test_templates_beyond_the_budget_leave_no_stale_ones_and_are_learnt_when_repeated(read):
    old, new = ([Template((number, 4), ident=256 + n) for n in range(20)] for number in (2, 1))
    data = [export(10, each.data((7,))) for each in new]
    stream = read(frames(*(export(10, each) for each in old), export(10, *new), *data, export(10, *new))).netflow()
    assert rows(stream, "bytes", "packets") == [(7, None)] * 20
    assert stream.ledger.total("dropped") == {"too_costly": 4}


@pytest.mark.parametrize("batch_rows", [1, 2048])
def test_records_keep_their_template_though_it_is_replaced_within_the_batch(read, batch_rows):
    templates = [Template((number, 4)) for number in (1, 2)] * 50
    stream = read(frames(*(export(10, each, each.data((7,))) for each in templates))).netflow()
    assert rows(stream, "bytes", "packets", batch_rows=batch_rows) == [(7, None), (None, 7)] * 50


@pytest.mark.parametrize("order", [list, reversed, worst_cases.shuffled])
@pytest.mark.parametrize("ending", [b"\r\n", b"\n"])
def test_heads_that_come_a_byte_at_a_time_in_any_order_are_whole(read, order, ending):
    lines = [b"SEARCH /" + b"a" * 80 + b" HTTP/1.1", b"Host: a", b" b", b"Transfer-Encoding: chunked", b""]
    data = ending.join([*lines, b"0;" + b"x" * 50, b"", b"GET /next HTTP/1.1", b"", b""])
    stream = read(islice(connections(data, order=lambda starts: list(order(starts))), 1 + len(data))).http()
    assert rows(stream, "path", "error") == [("/" + "a" * 80, None), ("/next", None)]


def test_one_huge_row_does_not_end_a_run_with_workers(read):
    message = dns(asking(LONG_NAME), *[record(17, worst_cases.QUESTION * 2)] * 4000)
    stream = read([wire.datagram(message, 53, 40000), wire.datagram(wire.query())]).dns()
    assert [len(answers) for answers in rows(stream, "answers", workers=2)] == [4000, 0]


def test_a_segment_is_written_though_it_has_too_many_messages_to_be_copied_for_each(read, tmp_path):
    segments = list(islice(connections((b"\0\x0c" + bytes(12)) * 4500, 63_000), 2))
    with pytest.warns(LossWarning):
        ledger = read(segments).dns().write(tmp_path / "out.pcap").run()
    assert 3000 < ledger.total("missed")["unkept_packets"] < 3500
    assert rows(net.read(tmp_path / "out.pcap"), "length") == [len(segments[1])]


@pytest.mark.parametrize("seconds_apart", [0, 0.01])
def test_pairs_with_much_text_come_a_few_at_a_time(read, seconds_apart):
    responses = first("long_questions_that_expand", 200)
    stream = read(responses, times=[n * seconds_apart for n in range(200)])
    pairs, sizes = worst_cases.TABLES["pairs"](stream).select("response_frame", "answers"), []
    measured = pairs.map_batches(lambda batch: sizes.append(batch.nbytes) or batch)
    assert rows(measured, "response_frame") == list(range(1, 201))
    assert max(sizes) < 2_000_000 < sum(sizes) / 4
