"""Live sets and watch-lists, against plain Python models."""

import os
import pickle
import random
import re
import threading
import warnings
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import pyarrow as pa
import pytest

import pyops
from pyops import InputError, LossWarning, UsageError, col, live_set, reloading, watchlist
from pyops.lists import journal

RUNS = [{"batch_rows": 1}, {"batch_rows": 300}, {"workers": 2}]


def rows_of(values, as_addresses=False):
    rows = pyops.from_arrow(pa.table({"x": values}))
    return rows.select(x="ip(x)") if as_addresses else rows


def kept(values, condition, as_addresses=False, **run):
    return rows_of(values, as_addresses).filter(condition).to_arrow(**run)["x"].to_pylist()


@pytest.fixture
def listed(tmp_path):
    def listed(content):
        path = tmp_path / "list.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return listed


def steps(address):
    return [step for step in (-1, 0, 1) if 0 <= int(address) + step < 2**address.max_prefixlen]


def clustered_networks(rng, count):
    centres = [(IPv4Address, 32, rng.getrandbits(32)) for _ in range(3)]
    centres += [(IPv6Address, 128, 1 << 125 | rng.getrandbits(125)) for _ in range(3)]
    for _ in range(count):
        family, bits, centre = rng.choice(centres)
        reach = rng.randrange(1, bits)
        length = min(bits, bits - reach + rng.randrange(3, 20))
        yield ip_network((family(centre ^ rng.getrandbits(reach)), length), strict=False)


@pytest.mark.parametrize("count", [1, 2, 3, 10, 2000])
def test_prefixes_agree_with_ipaddress(count, listed):
    networks = list(clustered_networks(random.Random(count), count))
    edges = [edge + step for each in networks for edge in (each[0], each[-1]) for step in steps(edge)]
    known = {(each.version, each.prefixlen, int(each[0])) for each in networks}

    def is_listed(address):
        bits = address.max_prefixlen
        return any((address.version, bits - host, int(address) >> host << host) in known for host in range(bits + 1))

    expected = [str(address) for address in edges if is_listed(address)]
    for source in (watchlist(listed("\n".join(map(str, networks)))), live_set(networks), networks):
        assert kept([*map(str, edges), None], col("x").isin(source), True, batch_rows=700) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([], []),
        (["0.0.0.0/0"], ["0.0.0.0", "10.0.0.1", "255.255.255.255"]),
        (["::/0"], ["::", "2001:db8::1"]),
        (["10.0.0.1/32", "::/128"], ["10.0.0.1", "::"]),
        (["10.0.0.0/8", "10.0.0.0/24", "10.9.9.9/8"], ["10.0.0.1"]),
        (["0.0.0.1-10.0.0.1"], ["10.0.0.1"]),
    ],
)
def test_the_widest_and_narrowest_prefixes(entries, expected):
    addresses = ["0.0.0.0", "10.0.0.1", "255.255.255.255", "::", "2001:db8::1", None]
    assert kept(addresses, col("x").isin(live_set(entries)), True) == expected


@pytest.mark.parametrize("run", RUNS)
def test_domains_match_by_whole_labels_in_any_case(run, listed):
    rng = random.Random(1)
    words = ["a", "b", "ab", "com", "x" * 9, "y" * 31, "a\\.b", "c\\\\"]

    def labels(most):
        return tuple(rng.choices(words, k=rng.randint(1, most)))

    domains = {each for each in (labels(4) for _ in range(200)) if len(each) > 1}
    names = {".".join(each): each for each in (labels(7) for _ in range(1500))}
    written = {rng.choice([name, name.upper(), f"{name}."]): each for name, each in names.items()}
    expected = [name for name, each in written.items() if any(each[at:] in domains for at in range(len(each)))]
    path = listed("\n".join(map(".".join, domains)))
    assert 100 < len(expected) < len(written) - 100
    assert kept([*written, None, ""], f"x in watchlist({str(path)!r})", **run) == expected


def test_a_list_is_a_member_if_any_item_is():
    rows = rows_of([["1.1.1.1", "10.0.0.1"], ["1.1.1.1"], [], None]).map(ips="[ip(a) for a in x]")
    inside = live_set(["10.0.0.0/8"], name="inside")
    tests = {"a": "ips in live_set('inside')", "b": col("ips").any(lambda each: each.isin(inside))}
    assert rows.select(**tests).to_arrow().to_pydict() == dict.fromkeys(tests, [True, False, False, False])  # noqa: RUF024


def test_pattern_sets_agree_with_re():
    rng = random.Random(2)
    atoms = [*"abck", "ab", "abc", "cab", r"\.", ".", "[ab]", r"\d", "(abc|kab)", "(?:b|)", "(ca)", "|"]
    texts = ["".join(rng.choices("abcAk.1\u212a", [5, 5, 5, 1, 2, 1, 1, 1], k=rng.randrange(12))) for _ in range(400)]

    def pattern():
        parts = (
            atom + (rng.choice(["", "", "", "", "?", "*", "+", "{0,2}"]) if atom != "|" else "")
            for atom in rng.choices(atoms, k=rng.randint(1, 4))
        )
        return rng.choice(["", "", "(?i)", "^"]) + "".join(parts) + rng.choice(["", "", "$"])

    for _ in range(150):
        patterns = [pattern() for _ in range(rng.choice([1, 1, 3]))]
        expected = [text for text in texts if any(re.search(each, text) for each in patterns)]
        assert kept([*texts, None], col("x").matches(live_set(patterns))) == expected, patterns
        if len(patterns) == 1:
            assert kept([*texts, None], col("x").matches(patterns[0])) == expected, patterns


NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
KEYS = {
    "int": list(range(-20, 20)),
    "narrow": pa.array(range(40), pa.uint16()),
    "float": [n / 3 for n in range(40)],
    "text": ["x" * n for n in range(40)],
    "bytes": [bytes(n) for n in range(40)],
    "time": [NOON + timedelta(microseconds=n) for n in range(40)],
    "duration": [timedelta(milliseconds=n - 9) for n in range(40)],
    "bool": [True, False],
}


def on_each_batch(values, action, as_addresses=False):
    """The values as a batch, again and again, with a call before each. It ends when that returns false."""
    batch = pa.record_batch({"x": values})

    def batches():
        turn = 0
        while action(turn):
            yield batch.append_column("turn", pa.array([turn] * len(batch)))
            turn += 1

    schema = batch.schema.append(pa.field("turn", pa.int64()))
    rows = pyops.from_arrow(pa.RecordBatchReader.from_batches(schema, batches()))
    return rows.map(x="ip(x)") if as_addresses else rows


def by_turn(table):
    turns = {}
    for row in table.to_pylist():
        turns.setdefault(row["turn"], []).append(row["x"])
    return turns


@pytest.mark.parametrize("kind", [*KEYS, "address", "prefix", "domain"])
def test_calls_take_effect_at_the_next_batch(kind, monkeypatch):
    monkeypatch.setattr(journal, "SLACK_BYTES", 2000)
    spelled = {"address": "10.0.{}.1", "prefix": "10.0.{}.1", "domain": "www.n{}.com"}
    column = pa.array(KEYS[kind] if kind in KEYS else map(spelled[kind].format, range(40)))
    values, rng, model, expected = column.to_pylist(), random.Random(3), set(), {}
    entry = {"prefix": lambda value: f"{value}/24", "domain": lambda value: value[4:]}.get(kind, lambda value: value)
    live = live_set(kind="domains" if kind == "domain" else "values")

    def change(turn):
        some = rng.choices(values, k=rng.randrange(6))
        call, update = rng.choices([(live.add, model.update), (live.remove, model.difference_update)])[0]
        if turn % 50 == 49:
            model.clear()
            call, update = live.replace, model.update
        call(list(map(entry, some)))
        update(some)
        expected[turn] = [value for value in values if value in model]
        return turn < 120

    found = by_turn(on_each_batch(column, change, kind in ("address", "prefix")).filter(col("x").isin(live)).to_arrow())
    assert [found.get(turn, []) for turn in range(120)] == [expected[turn] for turn in range(120)]


def test_forked_workers_never_see_half_a_list():
    halves = [list(range(500)), list(range(500, 1000))]
    live, done = live_set(halves[0]), threading.Event()

    def swap():
        while not done.wait(0.0005):
            live.change(add=halves[1], remove=halves[0])
            done.wait(0.0005)
            live.replace(halves[0])

    rows = on_each_batch(range(1000), lambda turn: turn < 400)
    rows = rows.parallel(2, lambda part: part.filter(col("x").isin(live)))
    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        table = rows.to_arrow()
    finally:
        done.set()
        swapper.join()
    lists = table.group_by("turn").aggregate([("x", "count"), ("x", "sum")])
    assert set(lists["x_count"].to_pylist()) == {500} and len(lists) == 400
    assert set(lists["x_sum"].to_pylist()) <= set(map(sum, halves))


@pytest.mark.parametrize("call", ["add", "replace"])
def test_a_change_reaches_workers_that_were_forked_before_it(call):
    live = live_set()
    rows = on_each_batch([1, 2], lambda turn: getattr(live, call)([2]) or turn < 20)
    found = rows.parallel(2, lambda part: part.filter(col("x").isin(live))).to_arrow()
    assert found["x"].to_pylist() == [2] * 20


def test_a_worker_can_change_a_set():
    live = live_set()
    rows = rows_of(range(100)).parallel(2, lambda part: part.filter(lambda row: live.add(row.x)))
    rows.to_arrow(batch_rows=10)
    assert sorted(live) == list(range(100))


def test_a_bad_entry_raises_and_leaves_the_old_list():
    addresses, patterns = live_set(["10.0.0.0/8"]), live_set(["^a"])
    rows = rows_of(["10.0.0.1", "11.0.0.1", "abc"]).filter(col("x").ip().isin(addresses) | col("x").matches(patterns))
    with pytest.raises(UsageError, match="'11.0.0.0/33' needs a length from 0 to 32"):  # noqa: RUF043
        addresses.replace(["11.0.0.1", "11.0.0.0/33"])
    with pytest.raises(UsageError, match="'x' is not an IP address"):
        addresses.add("11.0.0.1", "x")
    with pytest.raises(UsageError, match=r"'\(' is not a pattern: missing \)"):
        patterns.add("1", "(")
    assert rows.to_arrow()["x"].to_pylist() == ["10.0.0.1", "abc"]


def test_a_set_of_many_megabytes_can_be_changed_between_runs():
    names = [f"host-{number}.example.com" for number in range(400_000)]
    live = live_set(names[:100_000])
    rows = rows_of(names[::1000]).filter(col("x").isin(live))
    assert len(rows.to_arrow()) == 100
    live.add(*names[100_000:])
    assert len(rows.to_arrow()) == 400
    live.remove(names[0])
    assert rows.to_arrow()["x"].to_pylist() == names[1000::1000]


def test_two_spellings_of_an_entry_are_two_entries():
    live = live_set()
    rows = rows_of(["a.b"]).filter(col("x").under(live))
    live.add("a.b", "A.B.")
    live.remove("a.b")
    assert len(rows.to_arrow()) == 1
    live.remove("A.B.")
    assert len(rows.to_arrow()) == 0


def test_sets_are_pickled(listed):
    conditions = [col("x").isin(live_set(["a.b"])), col("x").isin(watchlist(listed("a.b")))]
    assert [kept(["a.b", "c"], pickle.loads(pickle.dumps(each))) for each in conditions] == [["a.b"]] * 2


# Files


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf10.0.0.0/8\r\n\r\n2001:DB8::1\r\n",
        b"# caf\xe9\n; DROP list\n10.1.2.3/8 ; SBL1\n  2001:db8::1\t# why\n",
        "ip\n10.0.0.0/255.0.0.0\n2001:db8::1",
        "Blocked networks\n\nid;IP Address;reporter\n1;10.0.0.0/8;192.0.2.1\n;;\n2;2001:db8::1;192.0.2.1\n",
        '"10.0.0.0/8","bad, very"\n"2001:db8::1",""\n',
        "10.0.0.0 - 10.255.255.255 office\n2001:db8::1\n",
        '10.0.0.0/8 # the "office", not 192.0.2.1\n// "retired" 192.0.2.1\n2001:db8::1\n',
        "10[.]0[.]0[.]1\r2001:db8::1\r",
    ],
)
def test_lists_of_addresses_as_people_save_them(content, listed):
    addresses = ["10.0.0.1", "2001:db8::1", "192.0.2.1"]
    assert kept(addresses, col("x").isin(watchlist(listed(content))), True) == addresses[:2]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffDomain\r\nExample.COM.\r\n\r\nxn--bcher-kva.de\r\n",
        "127.0.0.1 localhost local\nfe80::1%lo0 localhost\n0.0.0.0 example.com B\u00fccher.de # both\n",
        'example.com # the "bad" one\nxn--bcher-kva.de\n',
        "0.0.0.0\texample.com\n0.0.0.0\tb\u00fccher.de\n",
        "! Title: ads\n||example.com^\n*.xn--bcher-kva.de\n",
        "rank,domain,source\n1,example[.]com,feed.org\n2,.xn--bcher-kva.de,feed.org\n",
        "Domains,,\nrank,domain,source\n1,example.com,feed.org\n2,xn--bcher-kva.de,feed.org\n",
        "Domains\n1,example.com\n2,xn--bcher-kva.de\n",
        "example.com,phishing,2025-01-01\nxn--bcher-kva.de,malware,2025-01-02\n",
    ],
)
def test_lists_of_domains_as_people_save_them(content, listed):
    names = ["a.example.com", "XN--bcher-kva.de", "badexample.com", "printer.local", "feed.org", "a.domain"]
    assert kept(names, col("x").isin(watchlist(listed(content)))) == names[:2]


def test_lists_of_other_values(listed):
    assert kept([22, 23, 80], col("x").isin(watchlist(listed("port\n22 # ssh\n0x50\n")))) == [22, 80]
    assert kept(["a #1", "A #1", "b"], col("x").isin(watchlist(listed("# users\na #1\n"), "values"))) == ["a #1"]
    everyone = ["ff:ff:ff:ff:ff:ff"]  # With no digit, it is still no heading.
    assert kept(everyone, col("x").mac().isin(watchlist(listed("ff-ff-ff-ff-ff-ff\n")))) == everyone
    assert kept(["ab", "ba"], col("x").isin(watchlist(listed("^a\n"), "patterns"))) == ["ab"]


@pytest.mark.parametrize(
    ("condition", "content", "message"),
    [
        ("ip(x) in {}", "10.0.0.300\n10.0.0.1\n", "line 1: '10.0.0.300' is not an IP address"),
        ("ip(x) in {}", "# a\n10.0.0.1\n\n10.0.0.0/33\n", "line 4: '10.0.0.0/33' needs a length from 0 to 32"),
        ("ip(x) in {}", "10.0.0.0 255.0.0.0\n", "line 1: both '10.0.0.0' and '255.0.0.0' could be the entry"),
        ("ip(x) in {}", "0.0.0.0 example.com\n", "line 1: this is a hosts file"),
        ("ip(x) in {}", "example.com\n10.0.0.1\n", "line 1: 'example.com' is not an IP address"),
        ("ip(x) in {}", "Not Found\n", "there are no addresses in it, and line 1 has 'Not Found'"),
        ("ip(x) in {}", "10.0.0.1".encode("utf-16"), "save it as UTF-8"),
        ("x in {}", "a.com\nhttp://b.com/x\n", "line 2: 'http://b.com/x' is not a domain"),
        ("x in {}", "a.com\n.\n", "line 2: '.' is not a domain"),
        ("x in {}", b"a.com\nb\xfccher.de\n", "line 2: "),
        ("matches(x, {})", "a\n\nb(\n", "line 3: 'b(' is not a pattern: missing )"),
        ("len(x) in {}", "1\nmany\n", "line 2: 'many' is not a number"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(condition, content, message, listed):
    with pytest.raises(InputError, match=re.escape(message)):
        rows_of(["a"]).filter(condition.format(watchlist(listed(content))))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_file_is_read_again_and_a_bad_version_leaves_the_old(workers, listed, monkeypatch):
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0)
    path, stop, seen = listed("a.com"), threading.Event(), set()
    rows = on_each_batch(["a.com", "b.com", "c.com"] * 100, lambda turn: not stop.is_set())
    rows = rows.parallel(workers, lambda part: part.filter(col("x").isin(watchlist(path))))
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        for batch in rows.batches():
            seen.update(batch["x"].to_pylist())
            if seen == {"a.com"} and path.read_text() == "a.com":
                path.with_suffix(".new").write_text("b.com")
                os.replace(path.with_suffix(".new"), path)
            if "b.com" in seen:
                stop.set()
    assert seen == {"a.com", "b.com"} and not notes
    again = rows_of(["b.com", "c.com"]).filter(col("x").isin(watchlist(path)))
    assert again.to_arrow()["x"].to_pylist() == ["b.com"]
    path.write_text("c.com\nd..com")
    with pytest.warns(LossWarning, match="line 2: .* still using"):
        assert again.to_arrow(workers=workers)["x"].to_pylist() == ["b.com"]


def test_a_file_that_is_cut_to_nothing_does_not_clear_the_list(listed):
    rows = rows_of(["a.com"]).filter(col("x").isin(watchlist(listed("a.com"))))
    listed("")
    with pytest.warns(LossWarning, match="the file is empty"):
        assert len(rows.to_arrow()) == 1
    listed("# none\n")
    assert len(rows.to_arrow()) == 0


def test_a_list_is_never_overwritten_by_an_output(listed):
    path = listed("a.com")
    with pytest.raises(UsageError, match="is an input"):
        rows_of(["a.com"]).filter(col("x").isin(watchlist(path))).write(path, "jsonl").run()


# Control streams


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("kind", KEYS)
def test_by_event_time_a_change_applies_between_two_rows(kind, run):
    rng, values = random.Random(4), pa.array(KEYS[kind])[:6]

    def events(count):
        seconds = sorted(rng.choices(range(100), k=count))
        keys = values.take(rng.choices(range(len(values)), k=count))
        times = [NOON + timedelta(seconds=each) for each in seconds]
        return pa.table({"time": times, "x": keys, "off": rng.choices([True, False], k=count)})

    data, control, live = events(300), events(40), live_set()

    def passes(row):
        earlier = [each for each in control.to_pylist() if each["time"] <= row["time"] and each["x"] == row["x"]]
        return earlier and not earlier[-1]["off"]

    rows = live.filter_in_time(
        pyops.from_arrow(data), col("x").isin(live), pyops.from_arrow(control), "x", remove="off"
    )
    assert rows.to_arrow(**run).to_pylist() == list(filter(passes, data.to_pylist()))
    assert not list(live)


def steered_until(live, control, final, workers, **options):
    """Test some addresses until the set is `final`, and once more. Gives those that pass then, and the ledger."""
    turns = []

    def goes_on(turn):
        turns.append(set(live) == final)
        return sum(turns) < 2

    rows = on_each_batch([f"10.0.0.{n}" for n in range(1, 5)], goes_on, True)
    rows = live.steer(rows, control, "key", **options).filter(col("x").isin(live))
    with pytest.warns(LossWarning) as told:
        passed = by_turn(rows.to_arrow(workers=workers))[len(turns) - 2]
    return [str(ip_address(each)) for each in passed], " ".join(str(each.message) for each in told)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_control_stream_adds_and_removes(workers):
    keys = ["10.0.0.1", "10.0.0.1", "bad", "10.0.0.2/31", "10.0.0.4", "10.0.0.1"]
    control = pyops.from_arrow(pa.table({"key": keys, "action": ["add"] * 4 + ["remove"] * 2}))
    passed, told = steered_until(live_set(), control, {"10.0.0.2/31"}, workers, remove="action == 'remove'")
    assert passed == ["10.0.0.2", "10.0.0.3"]
    assert "'bad' is not an IP address" in told


@pytest.mark.parametrize("workers", [1, 2])
def test_a_marker_swaps_the_whole_list_unless_it_is_bad(workers, tmp_path):
    keys = ["10.0.0.1", "10.0.0.2", "10.0.0.1", "bad", "10.0.0.3", "10.0.0.4"]
    for number in range(3):  # A marker follows each file.
        (tmp_path / f"{number}.csv").write_text("\n".join(["key", *keys[2 * number : 2 * number + 2]]))
    control = pyops.read(tmp_path)
    passed, told = steered_until(live_set(), control, set(keys[4:]), workers, whole=True)
    assert passed == keys[4:]
    assert "still using the list from before" in told


def test_a_class_that_is_never_closed_is_refused_however_long_it_is():
    with pytest.raises(UsageError, match="missing ]"):
        rows_of(["a"]).filter(col("x").matches("[" + r"\d" * 60))
