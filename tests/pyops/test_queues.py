"""Queues between jobs: each row goes to one consumer, and is stored until then."""

import os
import struct
import threading

import pyarrow as pa
import pytest

import pyops
from pyops.channels import queues
from pyops.channels.board import Board
from pyops.channels.clients import Consumer, Producer
from pyops.channels.control import QueueState, publishers
from pyops.channels.control import queues as queue_states
from tests.jobs import start, state  # noqa: F401
from tests.pyops.channels import MANY, N, Stepped, freeze, numbers, records, taken, values
from tests.waiting import wait_until

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore::pyops.LossWarning")


def test_a_queue_gives_each_row_to_one_consumer():
    jobs = [Stepped(pyops.dequeue("q", schema=N)) for _ in range(3)]
    with Producer("queue:q", N) as even, Producer("queue:q", N) as odd:
        for first in range(0, 6000, 100):
            (odd if first % 200 else even).send(records(first, first + 100))
        shares = [values(job.read(2000)) for job in jobs]
    assert sorted(n for share in shares for n in share) == list(range(6000))
    for job in jobs:
        job.stop()
    assert queue_states() == []


def test_rows_are_stored_while_there_is_no_consumer_and_come_first():
    ledger = numbers(MANY).enqueue("q").run()
    assert ledger.counted == {"backlog": MANY} and "had no consumer" in "".join(ledger.warnings())
    with Producer("queue:q", N) as producer:
        producer.send(records(MANY, MANY + 5))
        assert queue_states() == [QueueState("q", 1, 0, MANY + 5)]
        found = []
        job = Stepped(pyops.dequeue("q").map_batches(lambda batch: found.append(batch) or batch[:0], N))
        producer.send(records(MANY + 5, MANY + 10))
        wait_until(lambda: job.step() and sum(map(len, found)) >= MANY + 10)
    job.stop()
    assert pa.concat_batches(found)["n"].equals(pa.array(range(MANY + 10)))
    assert queues.Queue(Board(), "q").files() == []


def test_a_producer_that_is_silent_still_lets_go_of_its_backlog():
    with Producer("queue:q", N) as producer:
        producer.send(records(3))
        with Consumer("queue:q") as consumer:
            assert consumer.receive(30) == records(3)


def test_stored_rows_are_synced_before_their_producer_ends(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    numbers(3).enqueue("q").run()
    [stored] = queues.Queue(Board(), "q").files()
    assert stored.stat().st_ino in synced


def test_a_card_that_a_power_cut_left_empty_is_cleared_away():
    for ending in ("bell", "json"):
        (Board().path / f"1.{ending}").touch()
    assert publishers() == list(Board().path.glob("1.*")) == []


def test_a_full_queue_holds_its_producer_up(monkeypatch):
    monkeypatch.setattr(queues, "MOST_BYTES", 1 << 20)
    producing = threading.Thread(target=numbers(MANY).enqueue("q").run, daemon=True)
    producing.start()
    producing.join(0.3)
    assert producing.is_alive()
    job = Stepped(pyops.dequeue("q", schema=N).aggregate(rows=pyops.count()))
    wait_until(lambda: job.step() and queue_states() == [QueueState("q", 0, 1, 0)])
    assert job.stop() == [{"rows": MANY}]


def test_what_a_dead_consumer_had_not_read_goes_to_the_next(start):
    job = start("queue:q --schema=n:int > select n")
    wait_until(queue_states)
    with Producer("queue:q", N) as producer:
        producer.send(records(3))
        wait_until(lambda: len(job.rows) == 3 and not queue_states()[0].unread)
        freeze(job)
        producer.send(records(3, 6))
        job.kill()
        with Consumer("queue:q") as consumer:
            producer.send(records(6, 9))
            assert taken(consumer) == records(3, 9)


def test_what_a_dead_producer_had_sent_is_delivered(start):
    job = start("generate 1 --period=5ms > queue:q")
    wait_until(lambda: any(each.unread >= 3 for each in queue_states()))
    job.kill()
    [stored] = queue_states()
    with Consumer("queue:q") as consumer:
        assert taken(consumer) == [{"value": 1}] * stored.unread


def test_a_batch_that_a_job_does_not_finish_stays_in_the_queue():
    numbers(30).enqueue("q").run(batch_rows=10)
    with pytest.raises(ZeroDivisionError):
        pyops.dequeue("q").for_each(lambda row: 1 / (row.n - 15)).run()
    with pytest.warns(pyops.LossWarning, match="the queue keeps all its 10 rows"):
        assert pyops.dequeue("q").limit(12).to_arrow().to_pylist() == records(10, 22)
    with Consumer("queue:q") as consumer:
        assert taken(consumer) == records(20, 30)


def test_stored_rows_with_other_columns_are_left_for_another_consumer():
    pyops.generate("text", count=2).enqueue("q").run()
    numbers(3).enqueue("q").run()
    job = Stepped(pyops.dequeue("q", schema=N))
    assert job.read(3) == job.stop() == records(3)
    assert "it has no column 'n'" in job.told
    assert queue_states() == [QueueState("q", 0, 0, 2)]


def test_a_damaged_file_is_set_aside():
    numbers(1000).enqueue("q").run()
    [path] = queues.Queue(Board(), "q").files()
    before, _, after = path.read_bytes().partition(struct.pack("<qI", -(2**63), 1000))  # A watermark, and the rows.
    path.write_bytes(before + struct.pack("<qI", 0, 2000) + after)
    with pytest.raises(pyops.InputError, match="damaged"):
        pyops.dequeue("q").run()
    assert os.listdir(path.parent) == [path.with_suffix(".damaged").name]
