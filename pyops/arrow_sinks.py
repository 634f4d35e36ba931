"""Sinks that hand rows to Python, as Arrow batches. Importing this loads pyarrow."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from fastpath.arrow import ArrowSink
from fastpath.arrow_types import Exported, from_arrow_field, to_arrow_schema
from fastpath.errors import OutputError
from fastpath.feed import Reporting
from fastpath.ledger import Tally
from fastpath.schema import TEXT, Field, of_side
from fastpath.state.snapshot import Snapshot
from pyops.secrets import redact
from pyops.sinks import Sink

EXPORT_ROWS = 32768
REASON = Field("reason", TEXT, "Why the row was not written.")
USED = Tally("used", "", "used")
REFUSED = Tally("not_written", "rows that their destination did not take", "dropped")
UNDELIVERED = Tally("undelivered", "rows that did not reach their destination", "dropped")

# Once glibc has freed a block this large, it stops returning each batch's pages and faulting them in again.
bytes(31 << 20)  # It takes no notice of 32 MiB or more.


def _export_rows(fields: Sequence[Field]) -> int:
    """A small batch is still in cache when it is used, but pyarrow takes time for each of its columns."""
    return min(max(1024 * len(fields), EXPORT_ROWS // 4), EXPORT_ROWS)


class BatchSink(ArrowSink):
    def __init__(
        self,
        fields: Sequence[Field],
        consume: Callable[[pa.RecordBatch], None],
        binary_addresses: bool,
        rows: int | None = None,
        markers: bool = False,
    ) -> None:
        super().__init__(fields, rows or _export_rows(fields), binary_addresses, markers)
        self.schema = to_arrow_schema(fields, binary_addresses)
        self._consume = consume

    def deliver(self, capsule: object) -> None:
        self._consume(pa.record_batch(Exported(self.schema, capsule)))


class _MarkingSink(BatchSink):
    def __init__(self, fields: Sequence[Field], sink: Sink, binary_addresses: bool, markers: bool) -> None:
        super().__init__(fields, sink.write, binary_addresses, sink.batch_rows, markers)
        self._sink = sink

    def mark(self, label: str) -> None:
        self._sink.mark(label)


class PythonSink(Reporting):
    """Runs a `Sink`. Its `errors` have the columns that it was given, after the `reason`."""

    def __init__(self, fields: Sequence[Field], sink: Sink, binary_addresses: bool, markers: bool) -> None:
        self._sink, self._batches = sink, _MarkingSink(fields, sink, binary_addresses, markers)
        self.fields = fields
        given = [from_arrow_field(field)[0] for field in self._batches.schema]
        self._errors = [
            REASON,
            *(each._replace(name="row_reason") if each.name == "reason" else each for each in given),
        ]
        self._refused: deque[pa.RecordBatch] = deque()
        self._rejections = 0  # The batches that have been put there.
        self._counts = Counter[Tally]()
        self._wanted: list[str] = []
        self._failure: OutputError | None = None
        self.stopped_at = math.inf  # By the monotonic clock.
        super().__init__(self._batches, self._errors, _drained(self._refused))

    def open(self, wanted: frozenset[str]) -> None:
        self._wanted = [field.name for field in self._errors if of_side("errors", field.name) in wanted]
        self._sink.step = self
        self._sink.open(self._batches.schema)

    def reject(self, rows: pa.RecordBatch, reasons: Sequence[str]) -> None:
        if not self._counts[REFUSED] and not self._wanted:
            self.notes.append(redact(f"{self._sink}: {reasons[0]} (the first of the sink's errors)"))
        self._counts[REFUSED] += len(rows)
        shown = {reason: redact(reason) for reason in set(reasons)}
        columns = [pa.array([shown[reason] for reason in reasons], pa.string()), *rows.columns]
        self._refused.append(pa.record_batch(columns, [field.name for field in self._errors]).select(self._wanted))
        self._rejections += 1
        self.wake()

    def count_lost(self, rows: int) -> None:
        """For a sink that is about to fail."""
        self._counts[UNDELIVERED] += rows

    def breakdown(self) -> dict[Tally, int]:
        return {USED: self.taken - self._counts.total(), **self._counts}

    @property
    def stopping(self) -> bool:
        return self.stopped_at < math.inf

    def persist(self, s: Snapshot) -> None:
        """Its rows are made durable instead, so those after the snapshot may be written twice."""
        s.begin("a sink", 1)
        if not (s.loading or self.finished):
            self.finish()
        if self._failure:
            raise self._failure
        refused = s.blob(b"".join(map(as_stream, self._refused)))
        if s.loading and refused:
            self._refused.extend(from_streams(pa.BufferReader(refused)))
            self.wake()

    def hurry(self) -> None:
        self.stopped_at = min(self.stopped_at, time.monotonic())

    def flush(self) -> None:
        self._batches.flush()
        self._sink.flush()

    def holding(self) -> Callable[[], bool]:
        self.finish()
        rejections = self._rejections
        return lambda: bool(self._failure) or self._rejections - len(self._refused) < rejections

    def finish(self) -> None:
        """A failure while the run drains waits until `close`, so that the other sinks still get their rows."""
        try:
            self._batches.deliver_pending()
            self._sink.save()
        except OutputError as error:
            self._failure = error
            if not self.stopping:
                raise

    def close(self, commit: bool) -> None:
        saved = False
        try:
            if commit and not self.finished:  # A limit further on ended it.
                self.finish()
            saved = commit and not self._failure
        finally:
            self._sink.close(saved)
        if commit and self._failure:
            raise self._failure


def _drained(refused: deque[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, bool] | None]:
    while True:
        yield (refused.popleft(), True) if refused else None


def as_stream(batch: pa.RecordBatch, compression: str | None = None) -> pa.Buffer:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def from_streams(file: pa.NativeFile) -> Iterator[pa.RecordBatch]:
    while file.tell() < file.size():
        yield from pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False))
