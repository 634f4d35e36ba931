"""Topics, and channels in pipe text. Where order matters, jobs are stepped by hand; deaths take real processes."""

import os
import stat
import threading
from datetime import UTC, datetime
from random import Random

import pytest

import pyops
from pyops import UsageError
from pyops.channels import ColumnsUnknown
from pyops.channels.board import Board
from pyops.channels.clients import Consumer, Producer
from pyops.channels.control import publishers, subscribers
from pyops.pipes import PipeError, Undecided, build
from tests.jobs import start, state  # noqa: F401
from tests.pyops.channels import MANY, N, Stepped, at, freeze, numbers, records, taken, values
from tests.waiting import wait_until
from toolkits import network as net
from toolkits.network.demo import traffic

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore::pyops.LossWarning")


# What crosses


@pytest.mark.parametrize(("batch_rows", "workers"), [(7, 1), (2048, 1), (2048, 2)])
def test_every_type_of_column_crosses_unchanged(tmp_path, batch_rows, workers):
    traffic.write_pcap(tmp_path / "dns.pcap", traffic.dns(Random(1), clients=50), 500)
    dns = net.read(tmp_path / "dns.pcap").dns()
    schema = {name: dns.types[name] for name in dns.columns}
    everything, some = (Stepped(pyops.subscribe("dns", schema=schema, filter=f)) for f in (None, "qtype == 'AAAA'"))
    dns.publish("dns").run(batch_rows=batch_rows, workers=workers)
    assert everything.stop() == dns.to_arrow().to_pylist()
    assert some.stop() == [row for row in everything.rows if row["qtype"] == "AAAA"] != []
    assert some.ledger.packets == len(some.rows)  # The others never left the publisher.


def test_a_subscriber_can_have_workers(start):
    job = start("topic:x --schema=n:int > select n=2*n", "--workers=2")
    wait_until(subscribers)
    numbers(50_000).publish("x").run()
    assert values(job.stop()) == list(range(0, 100_000, 2))


def test_a_subscriber_that_reads_no_column_still_counts_rows():
    counted = Stepped(pyops.subscribe("x", schema=N).aggregate(rows=pyops.count()))
    numbers(5000).publish("x").run()
    assert counted.stop() == [{"rows": 5000}]


@pytest.mark.parametrize("address", ["topic:x", "queue:x"])
def test_a_row_larger_than_the_link_keeps_its_place(address):
    blobs = [{"blob": Random(size).randbytes(size)} for size in (1, 5_000_000, 2, 20_000_000, 3)]
    with Consumer(address) as consumer, Producer(address, {"blob": bytes}) as producer:
        for blob in blobs:
            producer.send([blob])
        assert taken(consumer) == blobs


@pytest.mark.parametrize("batch_rows", [1, 2048])
def test_event_time_and_watermarks_cross(batch_rows):
    windows = pyops.subscribe("x", schema=N, filter="n != 12").window(time="10s").aggregate(all=pyops.collect("n"))
    job = Stepped(windows.select("window_start", "reason", "all"))
    source = pyops.source([{"n": n} for n in (1, 11, 9, 12, 8)], time="n", disorder="2s")
    source.publish("x").run(batch_rows=batch_rows)
    assert job.read(1)[0] == {"window_start": at(0), "reason": "complete", "all": [1, 9]}
    assert [(row["reason"], row["all"]) for row in job.stop()[1:]] == [("late", [8]), ("complete", [11])]


def test_the_slowest_publisher_holds_the_watermark():
    job = Stepped(pyops.subscribe("x", schema=N).window(time="10s").aggregate(rows=pyops.count()).select("rows"))
    for seconds in (range(100), range(0, 100, 2)):
        pyops.source(records(100)[:: seconds.step], time="n", disorder="0s").publish("x").run(batch_rows=10)
    assert job.stop() == [{"rows": 15}] * 10


def test_a_silent_publisher_holds_the_watermark_for_a_second_only():
    def silent_after_one():
        yield {"n": 0}
        over.wait()

    over = threading.Event()
    job = Stepped(pyops.subscribe("x", schema=N).window(time="10s").aggregate(rows=pyops.count()).select("rows"))
    quiet = Stepped(pyops.source(silent_after_one(), live=True, time="n").publish("x"))
    quiet.read(1)
    busy = Stepped(pyops.generate(lambda n: {"n": n}, period="5ms", time="n").publish("x"))
    wait_until(lambda: busy.step() and job.step() and job.rows)
    over.set()
    assert [each.stop() for each in (quiet, busy, job)][-1][0] == {"rows": 11}


def test_rows_with_no_time_get_that_of_their_arrival():
    job = Stepped(pyops.subscribe("x", schema=N).window(time="50ms").aggregate(rows=pyops.count()))
    before = datetime.now(UTC)
    numbers(10).publish("x").run()
    [row] = job.read(1)
    assert (row["rows"], row["reason"]) == (10, "complete") and row["window_end"] > before
    job.stop()


@pytest.mark.parametrize("kind", ["topic", "queue"])
def test_markers_cross_with_their_labels(tmp_path, kind):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    paths[0].write_text("1\n2\n3\n")
    paths[1].write_text("")
    lines = (pyops.subscribe if kind == "topic" else pyops.dequeue)("x", schema="line")
    job = Stepped(lines.window(marker=True, empty=True).aggregate(rows=pyops.count()).select("label", "rows"))
    (pyops.Stream.publish if kind == "topic" else pyops.Stream.enqueue)(pyops.read(paths, "lines"), "x").run()
    assert job.read(2) == [{"label": str(paths[0]), "rows": 3}, {"label": str(paths[1]), "rows": 0}]
    job.stop()


# Who is linked


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ("kind == 'a' and size > 2", True),
        ("size % 2 == 0", False),
        ("'y' in tags and tags[0] == 'x' and ports[-1] % 10 == 3", True),
        ("kind in ['b', 'c'] or name == 'p'", True),
        ("share < 1 and ready", True),
        ("absent == 1", False),
        ("absent != 1", False),
        ("absent == 1 or size == 3", True),
        ("not absent", True),
        ("kind > 5", False),
        (pyops.col("size") >= 3, True),
    ],
)
def test_match_tests_properties(match, expected):
    job = Stepped(pyops.subscribe(match=match, schema=N))
    numbers(3).publish("p", kind="a", size=3, tags=["x", "y"], ports=[80, 443], share=0.5, ready=True).run()
    assert job.stop() == records(3 * expected)


def test_compatible_publishers_are_merged_each_in_its_order_and_others_are_named():
    job = Stepped(pyops.subscribe(match="feed", schema=N))
    numbers(10_000).publish("a", feed=True).run(batch_rows=100)
    numbers(10_000, 20_000).select(extra="'x'", n="n").publish("b", feed=True).run(batch_rows=100)
    with Producer("topic:c", {"n": str}) as misfit:
        pyops.set_properties("c", feed=True)
        misfit.send([{"n": "text"}])
        job.read(20_000)
    found = values(job.stop())
    assert [n for n in found if n < 10_000] + [n for n in found if n >= 10_000] == list(range(20_000))
    for told in (job.told, "".join(misfit.ledger.warnings())):
        assert "publisher 'c'" in told and "its column 'n' is of type text, not int64" in told


def test_rewiring_takes_effect_between_two_rows_and_spares_links_that_still_match():
    random, sent = Random(1), 0
    job = Stepped(pyops.subscribe(match="level > 0", schema=N, label="job"))
    levels, least, divisor, expected = {"a": 0, "b": 0}, 0, 1, {"a": [], "b": []}
    with Producer("topic:a", N) as a, Producer("topic:b", N) as b:
        for _ in range(100):
            name = random.choice("ab")
            if random.random() < 0.5:
                levels[name] = random.randrange(4)
                pyops.set_properties(name, level=levels[name] or None)
            else:
                least, divisor = random.randrange(2), random.randrange(1, 3)
                pyops.resubscribe("job", match=f"level > {least}", filter=f"n // 2 % {divisor} == 0")
            for odd, (name, producer) in enumerate([("a", a), ("b", b)]):
                batch = range(sent + odd, sent + 10, 2)
                producer.send({"n": n} for n in batch)
                expected[name] += [n for n in batch if levels[name] > least and n // 2 % divisor == 0]
            sent += 10
    found = values(job.stop())
    assert {"a": [n for n in found if n % 2 == 0], "b": [n for n in found if n % 2]} == expected


def test_there_is_no_history_and_what_nobody_heard_is_counted():
    with Producer("topic:x", N) as producer:
        producer.send(records(3))
        job = Stepped(pyops.subscribe("x"))
        producer.send(records(3, 5))
    assert job.stop() == records(3, 5)
    assert producer.ledger.counted["no_subscriber"] == 3


def test_the_running_ends_are_listed():
    job = Stepped(pyops.subscribe(match="a == 1", filter="n > 0", schema=N, label="job"))
    with Producer("topic:x", N):
        pyops.set_properties("x", a=[1, 2])
        assert [each[1:4] for each in publishers()] == [(os.getpid(), "x", {"a": [1, 2]})]
        assert [each[2:6] for each in subscribers()] == [("job", None, "a == 1", "n > 0")]
        with pytest.raises(UsageError, match="no column 'm'"):
            pyops.resubscribe("job", "x", filter="m > 0")
    job.stop()
    assert publishers() == subscribers() == []
    assert os.listdir(Board().path) == ["changes"]


def test_a_subscriber_that_starts_first_waits_for_the_columns_and_misses_nothing(start):
    job = start("topic:x > limit 3")
    wait_until(subscribers)
    numbers(3).publish("x").run()
    assert job.wait() == records(3)


def test_a_relative_state_home_does_not_part_jobs_by_their_working_directories(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTPATH_STATE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "state")
    monkeypatch.chdir(tmp_path)
    assert Board().path.is_relative_to(tmp_path / ".local/state/fastpath")


def test_the_state_directory_is_private():
    assert stat.S_IMODE(Board().path.stat().st_mode) == 0o700
    Board().path.chmod(0o750)
    with pytest.raises(UsageError, match="closed to other users"):
        numbers(1).publish("x").run()


# Slow and dead ends


def test_a_slow_subscriber_blocks_the_publisher_and_loses_nothing():
    job = Stepped(pyops.subscribe("x", schema=N).aggregate(rows=pyops.count(), total=pyops.sum("n")))
    publishing = threading.Thread(target=numbers(MANY).publish("x").run, daemon=True)
    publishing.start()
    publishing.join(0.3)
    assert publishing.is_alive()
    wait_until(lambda: job.step() and not publishing.is_alive())
    assert job.stop() == [{"rows": MANY, "total": sum(range(MANY))}]


@pytest.mark.parametrize("slow", ["drop", "disconnect"])
def test_what_a_slow_subscriber_loses_is_counted_at_both_ends(slow):
    job = Stepped(pyops.subscribe("x", schema={"text": str}, label="job").select(first="text[0]"))
    with Producer("topic:x", {"text": str}, slow=slow) as producer:
        for _ in range(10):
            producer.send([{"text": "a" * 1_000_000}])
        job.read(4)
        producer.send([{"text": "b"}])
        pyops.resubscribe("job", "x")
        job.step()
        producer.send([{"text": "c"}])
    assert "".join(row["first"] for row in job.stop()) == ("aaaabc" if slow == "drop" else "aaaac")
    lost = 12 - len(job.rows)
    assert producer.ledger.total("missed") == {"slow_subscriber": lost}
    assert job.ledger.total("missed") == {"too_slow": lost}
    assert ("disconnected" in job.told) == (slow == "disconnect")


def test_the_death_of_a_subscriber_frees_a_blocked_publisher(start):
    job = start("topic:x --schema=text > print")
    wait_until(subscribers)
    freeze(job)
    with Producer("topic:x", {"text": str}) as producer:
        producer.send([{"text": "a"}])
        (killer := threading.Timer(0.3, job.kill)).start()
        producer.send([{"text": "a" * 1_000_000}] * 10)
        killer.join()
    assert "died before it had read" in "".join(producer.ledger.warnings())
    assert subscribers() == []


def test_a_subscriber_outlives_the_death_of_a_publisher(start):
    job = Stepped(pyops.subscribe("x", schema={"value": int}))
    first = start("generate 1 --period=5ms > topic:x")
    job.read(3)
    first.kill()
    pyops.generate(2, count=1).publish("x").run()
    wait_until(lambda: job.step() and {"value": 2} in job.rows)
    job.stop()
    assert f"the publisher 'x' in process {first.process.pid} has died" in job.told


# Pipe text, and mistakes


def test_channels_in_pipe_text(start):
    relay = start("queue:job:in --schema=n:int > filter n%2==0\n> topic:out --slow=drop colour=red,blue")
    with Consumer("topic:out") as consumer:
        pyops.run(
            *build("generate ${n} --count=1 | select n=value > queue:job:${to}", parameters={"n": 4, "to": "in"}).ends
        )
        assert wait_until(lambda: consumer.receive(1)) == [{"n": 4}]
        assert [each.properties for each in publishers()] == [{"colour": ["red", "blue"]}]
    assert relay.stop() == []


def test_a_suffix_narrows_the_events_of_a_job():
    events = [{"kind": kind} for kind in ("job", "step", "step", "job")]
    with Producer("tap:job:nightly", "kind") as server:
        texts = ["tap:job:nightly", "tap:job:nightly.step", "subscribe --match=True --schema=kind"]
        jobs = [Stepped(*build(text).ends) for text in texts]
        server.send(events)
    assert [job.stop() for job in jobs] == [events, events[1:3], []]


def test_text_can_be_checked_before_its_publisher_runs():
    with pytest.raises(Undecided, match="no publisher of 'x' to tell the columns"):
        build("topic:x > print", wait=False)
    with pytest.raises(PipeError, match="no column 'm'"):
        build("topic:x --schema=n:int > select m", wait=False)
    with pytest.raises(ColumnsUnknown, match="no producer of 'q'"):
        pyops.dequeue("q", wait="10ms")
    assert os.listdir(Board().path) == ["changes"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pyops.subscribe(), "needs a name, or a match"),
        (lambda: pyops.subscribe(match="lenn(tags) > 1"), "no function 'lenn'"),
        (lambda: pyops.subscribe("x", schema=N, filter="m > 1"), "no column 'm'"),
        (lambda: pyops.subscribe("x", schema=N, filter="n in watchlist('a.txt')"), "belongs to this job"),
        (lambda: pyops.dequeue("../up"), "a queue's name"),
        (lambda: numbers(1).publish(), "needs a name, or properties"),
        (lambda: numbers(1).publish("x", slow="wait"), "slow is"),
        (lambda: numbers(1).publish("x", owner={"a": 1}), "must be text, a number or a list"),
        (lambda: numbers(1).publish("x", tags=["a", 1]), "mixes text and numbers"),
        (lambda: pyops.set_properties("x", a=1), "no running publisher 'x'"),
        (lambda: pyops.resubscribe("job", "x"), "no running subscriber 'job'"),
        (lambda: Consumer("x"), "a channel is"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
