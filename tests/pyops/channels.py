"""What the tests of topics and queues share."""

import os
import signal
from datetime import UTC, datetime

import pyarrow as pa

import pyops
from pyops.channels.board import Board
from pyops.runtime import Run
from tests.waiting import wait_until

N = {"n": int}
MANY = 600_000  # More than a link holds.


class Stepped:
    """A job that runs only while it is waited for."""

    def __init__(self, stream):
        self.rows = []
        self._run = Run([stream._collector(lambda batch: self.rows.extend(batch.to_pylist()), False)])
        self._slices = self._run.slices()
        self.step()

    def step(self):
        return next(self._slices, self) is not self

    def read(self, count):
        wait_until(lambda: self.step() and len(self.rows) >= count)
        return self.rows

    def stop(self):
        self._run.stop()
        while self.step():
            pass
        self.ledger = self._run.ledger
        self.told = "\n".join(self.ledger.warnings())
        return self.rows


def numbers(*bounds):
    return pyops.from_arrow(pa.table({"n": pa.array(range(*bounds), pa.int64())}))


def records(*bounds):
    return [{"n": n} for n in range(*bounds)]


def values(rows):
    return [row["n"] for row in rows]


def taken(consumer):
    return [row for batch in iter(consumer.receive, []) for row in batch]


def at(second):
    return datetime.fromtimestamp(second, UTC)


def freeze(job):
    """Not while it holds the board's lock, for which this process would then wait."""
    with Board()._changing():
        job.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.process.pid, os.WSTOPPED)
