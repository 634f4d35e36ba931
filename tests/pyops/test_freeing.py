"""What a run was given is freed when it ends, and does not wait for the collector of cycles."""

import gc
import weakref

import pyarrow as pa
import pytest

import pyops
from tests.namespaces import status

JOBS = {
    "table": lambda rows: rows.filter("n > 1").to_arrow(),
    "stream": lambda rows: pa.table(rows),
    "aggregate": lambda rows: rows.aggregate(by="n", rows=pyops.count()).to_arrow(),
    "sort": lambda rows: rows.sort("n").to_arrow(),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_finished_run_lets_go_of_its_table(job):
    table = pa.table({"n": [1, 2, 3]})
    alive = weakref.ref(table)
    gc.disable()
    try:
        assert len(JOBS[job](pyops.from_arrow(table))) > 1
        del table
        assert alive() is None
    finally:
        gc.enable()


def test_large_tables_give_back_their_mappings():
    """Each run has 8 MB of index and 20 MB of groups."""
    counts = pyops.from_arrow(pa.table({"n": range(500_000)})).aggregate(by="n", rows=pyops.count()).limit(1)
    kilobytes = [len(counts.to_arrow()) * int(status("self")["RssAnon"][0]) for _ in range(16)]
    assert 0 < kilobytes[-1] < kilobytes[1] + 60_000
