"""Running a stream, and taking its rows into Python."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Unpack

from fastpath.errors import UsageError
from fastpath.ledger import Ledger
from pyops.graph import Node
from pyops.operators.base import Base
from pyops.operators.rows import Rows
from pyops.run_options import RunOptions, checked
from pyops.runtime import make_job

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]
    import polars as pl
    import pyarrow as pa


class Running(Rows):
    def run(self, **options: Unpack[RunOptions]) -> Ledger:
        return run(self, **options)

    def explain(self, *, picture: str | os.PathLike[str] | None = None, **options: Unpack[RunOptions]) -> str:
        """The steps that would run, each with the columns that it would make, and how they would be cut.

        `picture` also draws them, to a file that ends in .svg or .dot.
        """
        end = self.node if self.node.last_step.writes else self._collector(print, binary_addresses=False)
        job = make_job([end], **options)
        if picture is not None:
            job.draw(os.fspath(picture))
        return job.explain()

    def batches(self, *, binary_addresses: bool = False, **options: Unpack[RunOptions]) -> "Iterator[pa.RecordBatch]":
        """Run, yielding Arrow batches that stay valid for as long as they are held."""
        return self._batches(binary_addresses, False, checked(options))

    def to_arrow(self, *, binary_addresses: bool = False, **options: Unpack[RunOptions]) -> "pa.Table":
        """Run, and collect all the rows."""
        import pyarrow as pa

        if self._endless:
            raise UsageError("this stream never ends: add limit(rows) or limit(duration=...) to collect it")
        batches = self._batches(binary_addresses, True, options)
        # Arrow's pool has huge pages, and each batch's own memory can then serve the next.
        kept = [batch.copy_to(pa.default_cpu_memory_manager()) for batch in batches]
        return pa.Table.from_batches(kept, self._arrow_schema(binary_addresses))

    def to_polars(self, **options: Unpack[RunOptions]) -> "pl.DataFrame":
        """Run, and collect all the rows in a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.to_arrow(**options))

    def to_pandas(self, **options: Unpack[RunOptions]) -> "pd.DataFrame":
        """Run, and collect all the rows in a pandas frame. Integers and booleans have its types that can be null."""
        import pandas as pd
        import pyarrow as pa

        names = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
        nullable = {pa.type_for_alias(name): pd.api.types.pandas_dtype(name) for name in [*names, "boolean"]}
        return self.to_arrow(**options).to_pandas(types_mapper=nullable.get)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        reader = pa.RecordBatchReader.from_batches(self._arrow_schema(), self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._arrow_schema().__arrow_c_schema__()

    def _arrow_schema(self, binary_addresses: bool = False) -> "pa.Schema":
        from fastpath.arrow_types import to_arrow_schema

        return to_arrow_schema(self._output_fields(), binary_addresses)

    def _collector(self, consume: "Callable[[pa.RecordBatch], None]", binary_addresses: bool) -> Node:
        from pyops.arrow_sinks import BatchSink

        make = partial(BatchSink, self._output_fields(), consume, binary_addresses)
        node = Node("collect", make, self.node, self._scope, {})
        node.local = True
        return node

    def _batches(self, binary_addresses: bool, collecting: bool, options: RunOptions) -> "Iterator[pa.RecordBatch]":
        ready: deque[pa.RecordBatch] = deque()
        job = make_job([self._collector(ready.append, binary_addresses)], **options)
        try:
            with closing(job.attended(drain=collecting)) as slices:
                for _ in slices:
                    while ready:
                        yield ready.popleft()
        finally:
            self.ledger = job.ledger


def run(*streams: Base, **options: Unpack[RunOptions]) -> Ledger:
    """Run streams to their ends. Steps that they share, such as reading the input, run once."""
    if others := [type(each).__name__ for each in streams if not isinstance(each, Base)]:
        raise UsageError(f"run takes streams, each as an argument of its own, not {others[0]}")
    job = make_job([stream.node for stream in streams], **options)
    try:
        for _ in job.attended():
            pass
    finally:
        for stream in streams:
            stream.ledger = job.ledger
    return job.ledger
