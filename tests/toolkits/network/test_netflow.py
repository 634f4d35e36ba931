"""Templates, sets and the ledger."""

import json

import pytest

from fastpath.errors import UsageError
from tests import wire
from tests.flow_exports import ROUTER, VARIABLE, Template, export, flow_set, frames, sent, v5, v5_record
from tests.wire import fastpath, rows
from toolkits import network as net
from toolkits.network.demo.places import city_database

both = pytest.mark.parametrize("version", [9, 10])
COUNTS = Template((1, 4), (2, 4))
SWAPPED = Template((2, 4), (1, 4))


@pytest.fixture
def flows(read):
    return lambda *datagrams, **options: read(frames(*datagrams), **options).netflow()


def test_v5_gives_every_field(flows):
    [row] = flows(v5(v5_record(), sampling=0x4000 | 100)).to_arrow().drop(["file"]).to_pylist()
    assert {name: getattr(value, "timestamp", lambda v=value: v)() for name, value in row.items()} == {
        "time": wire.START, "frame": 1, "exporter": ROUTER, "format": "v5", "start": wire.START - 10,
        "end": wire.START - 1, "src_ip": "10.0.0.1", "src_port": 1234, "dst_ip": "10.0.0.2", "dst_port": 443,
        "protocol": 6, "tcp_flags": 0x1B, "bytes": 300, "packets": 2, "sampling_rate": 100,
        "scaled_bytes": 30_000, "scaled_packets": 200, "in_interface": 3, "out_interface": 4,
        "direction": None, "next_hop": "10.0.0.254", "src_as": 64500, "dst_as": 64501,
    }  # fmt: skip


@both
def test_an_element_missing_from_the_template_is_null(flows, version):
    stream = flows(export(version, COUNTS, COUNTS.data((100, 1), (200, 2)), domain=7))
    format = "v9" if version == 9 else "ipfix"
    assert rows(stream, "format", "domain", "template_id", "bytes", "src_ip", "start") == [
        (format, 7, 256, 100, None, None),
        (format, 7, 256, 200, None, None),
    ]


@both
@pytest.mark.parametrize(
    ("where", "domain"),
    [
        ({"src": "192.0.2.10"}, 0),
        ({"port": 50001}, 0),
        ({"dst": "192.0.2.201"}, 0),
        ({"dst_port": 9}, 0),
        ({}, 1),
    ],
)
def test_one_id_has_a_layout_for_each_session_and_domain(flows, version, where, domain):
    data = COUNTS.data((100, 1))
    stream = flows(
        export(version, COUNTS),
        sent(export(version, SWAPPED, domain=domain), **where),
        export(version, data),
        sent(export(version, data, domain=domain), **where),
    )
    assert rows(stream, "bytes") == [100, 1]


def test_v9_takes_a_template_from_another_port_only_if_nothing_speaks_against_it(flows):
    data = sent(export(9, COUNTS.data((100, 1))), port=3)
    first, second = (sent(export(9, COUNTS), port=port) for port in (1, 2))
    assert rows(flows(first, second, data), "bytes") == [100]
    assert rows(flows(data, first), "bytes") == [100]
    assert rows(flows(first, sent(export(9, SWAPPED), port=1), data), "bytes") == [1]
    assert rows(flows(first, sent(export(9, SWAPPED), port=2), first, data), "bytes") == []
    assert rows(flows(first, sent(export(9, flow_set(256, bytes(12))), port=3)), "bytes") == []
    assert rows(flows(sent(export(10, COUNTS), port=1), export(10, COUNTS.data((100, 1)))), "bytes") == []


@pytest.mark.parametrize("batch_rows", [1, 2048])
@pytest.mark.parametrize("later", [export(9, SWAPPED), wire.datagram(wire.query())], ids=["an export", "other traffic"])
def test_held_data_takes_the_template_that_another_port_had_when_its_wait_ended(flows, later, batch_rows):
    data = sent(export(9, COUNTS.data((100, 1))), port=3)
    stream = flows(data, sent(export(9, COUNTS), port=1), later, times=[0, 1, 100 * 3600])
    assert rows(stream, "bytes", batch_rows=batch_rows) == [100]


def test_held_data_waits_for_the_template_of_its_own_port(flows):
    stream = flows(export(9, COUNTS.data((100, 1))), sent(export(9, SWAPPED), port=1), export(9, COUNTS))
    assert rows(stream, "bytes") == [100]


@both
def test_the_newest_definition_wins_and_spares_earlier_sets(flows, version):
    data, options = COUNTS.data((100, 1)), Template((1, 4), (2, 4), scopes=1)
    stream = flows(export(version, COUNTS, data, SWAPPED, data, options, data, COUNTS, data))
    assert rows(stream, "bytes") == [100, 1, 100]


def test_a_withdrawal_is_ignored(flows):
    other = Template((1, 2), ident=257)
    withdrawals = flow_set(2, bytes.fromhex("0100 0000 0002 0000") + other.record(10))
    stream = flows(export(10, COUNTS, withdrawals, COUNTS.data((100, 1)), other.data((7,))))
    assert rows(stream, "bytes") == [100, 7]
    assert stream.ledger.dropped == {}


@both
@pytest.mark.parametrize("batch_rows", [1, 512])
def test_early_data_is_held_and_keeps_its_frame_time_and_order(flows, version, batch_rows):
    other = Template((1, 4), ident=257)
    stream = flows(
        export(version, COUNTS.data((1, 1))),
        export(version, other.data((2,)), COUNTS.data((3, 1))),
        export(version, other, COUNTS, COUNTS.data((4, 1))),
        times=[0, 1, 900],
    )
    found = rows(stream, "bytes", "frame", "time", batch_rows=batch_rows)
    assert [(octets, frame, time.timestamp() - wire.START) for octets, frame, time in found] == [
        (1, 1, 0), (2, 2, 1), (3, 2, 1), (4, 3, 900),
    ]  # fmt: skip
    assert stream.ledger.dropped == {}


def test_data_whose_template_is_too_late_or_never_comes_is_counted(flows):
    data = export(10, COUNTS.data((1, 1)))
    stream = flows(data, data, export(10, COUNTS), export(10, flow_set(300, b"1234")), times=[0, 9, 3605, 3606])
    assert rows(stream, "frame") == [2]
    assert stream.ledger.dropped == {"no_template": 2}


def test_a_template_expires_unless_it_is_repeated_or_used(flows):
    data = export(10, COUNTS.data((1, 1)))
    stream = flows(export(10, COUNTS), data, data, data, times=[0, 10_000, 20_000, 31_000])
    assert rows(stream, "frame") == [2, 3]


@both
def test_a_set_without_a_template_or_of_a_reserved_kind_costs_only_itself(flows, version):
    stream = flows(export(version, COUNTS, flow_set(999, bytes(8)), flow_set(7, bytes(8)), COUNTS.data((5, 1))))
    assert rows(stream, "bytes") == [5]
    assert stream.ledger.dropped == {"no_template": 1, "bad_set": 1}


@both
@pytest.mark.parametrize("tail", ["0100 0000", "0100 0003", "0100 0100 00000000"])
def test_a_set_of_impossible_length_spares_those_before_it(flows, version, tail):
    stream = flows(export(version, COUNTS), export(version, COUNTS.data((5, 1)), bytes.fromhex(tail)))
    assert rows(stream, "bytes") == [5]
    assert stream.ledger.dropped == {"bad_set": 1}


def test_a_variable_field_that_overruns_costs_its_set(flows):
    named = Template((1, 4), (96, VARIABLE), ident=257)
    bad = flow_set(257, named.data((1, b"ok"))[4:] + b"\0\0\0\2\x09short")
    stream = flows(export(10, named, bad, named.data((3, b"next"))))
    assert rows(stream, "bytes", "applicationName") == [(3, "next")]
    assert stream.ledger.dropped == {"bad_set": 1}


@both
@pytest.mark.parametrize("padding", [b"\0", b"\xff\xff\xff", b"\1" * 7])
def test_padding_is_not_a_record(flows, version, padding):
    templates = flow_set(0 if version == 9 else 2, COUNTS.record(version), padding)
    stream = flows(export(version, templates, COUNTS.data((5, 1), padding=padding)))
    assert rows(stream, "bytes") == [5]
    assert stream.ledger.dropped == {}


def test_a_variable_field_counts_as_one_byte_of_the_smallest_record(flows):
    named = Template((1, 2), (96, VARIABLE))
    stream = flows(export(10, named, named.data((1, b"a"), (2, b""), padding=b"\7\7")))
    assert rows(stream, "bytes", "applicationName") == [(1, "a"), (2, "")]


@both
@pytest.mark.parametrize("fields", [[(1, 0), (2, 0)], [(1, 1)] * 1025])
def test_an_unusable_template_is_refused_and_ends_the_old_one(flows, version, fields):
    stream = flows(export(version, COUNTS, Template(*fields), COUNTS.data((5, 1))))
    assert rows(stream, "bytes") == []
    assert stream.ledger.dropped == {"bad_template": 1, "no_template": 1}


@pytest.mark.parametrize(
    ("datagram", "expected"),
    [
        (export(9, COUNTS, COUNTS.data((5, 1)), COUNTS.data(*[(6, 1)] * 20)), [5]),
        (export(10, COUNTS, COUNTS.data((5, 1)), COUNTS.data(*[(6, 1)] * 20)), [5]),
        (v5(*[v5_record()] * 3), []),
    ],
)
def test_a_set_that_the_snap_length_cut_is_counted(flows, datagram, expected):
    stream = flows(datagram, snap=128)
    assert rows(stream, "bytes") == expected
    assert stream.ledger.dropped == {"cut_set": 1}


def test_a_fragmented_export_is_reassembled(read):
    body = wire.udp(export(10, COUNTS, COUNTS.data(*[(5, 1)] * 500)), 1, 4739)
    assert rows(read(wire.fragments(body, 1400)).netflow(), "frame") == [3] * 500


@pytest.mark.parametrize("ident", [0, 5, 9, 10])
def test_dns_whose_id_is_a_version_is_not_an_export(flows, ident):
    names = [f"{'a' * first}.{'b' * second}.example" for first in range(1, 60) for second in range(1, 60, 7)]
    queries = [wire.query(name, ident) for name in names]
    stream = flows(*queries, *(query[:2] + flags + query[4:] for query in queries for flags in (b"\0\0", b"\0\x10")))
    assert rows(stream, "frame") == []
    assert list(stream.ledger.warnings()) == []


def gaps(stream):
    rows(stream, "frame")
    return stream.ledger.total("missed")


def numbered(version, sequence, records=2):
    if version == 5:
        return v5(*[v5_record()] * records, sequence=sequence)
    return export(version, COUNTS, COUNTS.data(*[(5, 1)] * records), sequence=sequence)


@pytest.mark.parametrize(
    ("version", "sequences", "missed"),
    [
        (5, [10, 12, 20, 22], {"missed_records": 6}),
        (9, [10, 11, 14, 15], {"missed_datagrams": 2}),
        (10, [10, 12, 20, 22], {"missed_records": 6}),
        (10, [2**32 - 2, 0, 2], {}),
        (9, [2**32 - 1, 1], {"missed_datagrams": 1}),
        (9, [10, 12, 11, 13], {}),  # Out of order.
        (10, [10, 16, 12, 18], {"missed_records": 2}),
        (9, [10, 11, 12, 10, 13], {}),  # A duplicate.
        (9, [5000, 5001, 0, 1, 3], {"missed_datagrams": 1}),  # A restart.
    ],
)
def test_sequence_gaps_count_what_each_version_numbers(flows, version, sequences, missed):
    assert gaps(flows(*(numbered(version, sequence) for sequence in sequences))) == missed


def test_option_records_count_in_an_ipfix_sequence_and_held_data_makes_no_gap(flows):
    options = Template((149, 4), (34, 4), ident=257, scopes=1)
    stream = flows(
        export(10, options, options.data((0, 10)), sequence=0),
        export(10, COUNTS.data((1, 1), (1, 1), (1, 1)), sequence=1),
        numbered(10, 4),
        numbered(10, 6),
    )
    assert gaps(stream) == {}


def test_the_ledger_names_the_exporter_with_a_gap(flows):
    other = [sent(numbered(9, sequence), src="192.0.2.10") for sequence in (7, 8)]
    stream = flows(numbered(9, 1), other[0], numbered(9, 5), other[1])
    assert gaps(stream) == {"missed_datagrams": 3}
    assert stream.ledger.counted[f"missed_datagrams {ROUTER}"] == 3
    assert f"missed datagrams: 3 from {ROUTER}" in stream.ledger.warnings()


def test_a_flood_of_templates_meets_the_cap_and_spares_an_exporter_in_use(flows):
    flood = flow_set(2, b"".join(Template(*[(1, 4)] * 7, ident=256 + n).record(10) for n in range(2000)))
    pairs = ((export(10, flood, domain=1 + n), export(10, COUNTS.data((5, 1)))) for n in range(520))
    stream = flows(export(10, COUNTS), *(each for pair in pairs for each in pair), times=range(0, 2082, 2))
    assert rows(stream, "bytes") == [5] * 520
    assert stream.ledger.total("missed")["evicted_templates"] > 0


def test_a_flood_of_early_data_meets_the_cap_and_the_newest_is_kept(flows):
    small = Template((1, 4), (210, 8))
    stream = flows(*(export(10, *[small.data((n, b""))] * 4000) for n in range(150)), export(10, small))
    kept = rows(stream, "bytes")
    assert kept == [n // 4000 for n in range(600_000 - len(kept), 600_000)] and len(kept) > 400_000
    assert stream.ledger.dropped == {"evicted_sets": 600_000 - len(kept)}


def test_a_flood_of_exporters_meets_the_cap(flows):
    stream = flows(*(sent(v5(v5_record()), port=1024 + n % 30_000, dst_port=1 + n // 30_000) for n in range(60_000)))
    assert len(rows(stream, "bytes")) == 60_000
    assert stream.ledger.counted["evicted_exporters"] > 0


def test_a_filter_on_the_exporter_runs_before_records_are_extracted(flows):
    stream = flows(v5(v5_record()), sent(v5(v5_record(octets=7)), src="192.0.2.10"))
    stream = stream.filter("exporter == '192.0.2.10'")
    assert rows(stream, "bytes") == [7]
    assert [step.received for step in stream.ledger.steps if step.step == "netflow flows"] == [1]


@pytest.mark.parametrize(
    "options",
    [
        {"records": "flow"},
        {"sampling_rates": {"router": 10}},
        {"sampling_rates": {ROUTER: 0}},
        {"elements": ["9/70000"]},
        {"elements": {"app": "9/1:str"}},
        {"elements": {"bytes": "9/1"}},
        {"template_lifetime": 0},
    ],
)
def test_wrong_options_are_usage_errors(read, options):
    with pytest.raises(UsageError):
        read([]).netflow(**options)


def test_the_command_takes_rates_elements_and_geo(save):
    template = Template((8, 4), (1, 4), (7, 2, 9), (8, VARIABLE, 9))
    path = save(wire.pcap(frames(export(10, template, template.data(("8.8.8.8", 5, 258, b"web"))))))
    options = ["--sampling-rate", f"{ROUTER}=100", "--element", "app=9/8:string"]
    done = fastpath("netflow", path, *options, "--geo", save(city_database(), "City.mmdb"))
    row = json.loads(done.stdout)
    assert (row["scaled_bytes"], row["app"], done.stderr) == (500, "web", "")
    assert row["src_country"] and row["dst_country"] is None
    assert json.loads(fastpath("netflow", path, "--fields", "element_9_7").stdout) == {"element_9_7": "0102"}


def test_geo_leaves_the_rare_address_columns_alone(flows, save):
    located = flows().enrich(net.geo(save(city_database(), "City.mmdb")))
    assert {"src_country", "nat_src_country", "exporter_country"} <= located.fields.keys()
    assert "sourceIPv4Address_country" not in located.fields


@pytest.mark.parametrize("records", ["flows", "options", "counters"])
@pytest.mark.parametrize("format", ["jsonl", "table"])
def test_the_command_has_default_fields_for_each_kind_of_records(save, records, format):
    done = fastpath("netflow", save(wire.pcap(frames(v5(v5_record())))), "--records", records, "--format", format)
    assert (done.returncode, done.stderr) == (0, "")
