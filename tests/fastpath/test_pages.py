"""The memory of large tables is used again."""

import gc
import os
import random
from collections import Counter

import pyarrow as pa
import pytest

import pyops
from fastpath.state.pages import allocate, release_spares, spare_bytes

MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_spares():
    gc.collect()  # Or another test's table could become one.
    release_spares()


def test_a_table_takes_released_pages_of_its_size():
    allocate(3 * MIB)[-4:] = b"mark"
    assert spare_bytes() == 4 * MIB
    taken = allocate(3 * MIB)
    assert (taken[-4:], spare_bytes()) == (b"mark", 0)


def test_spares_do_not_add_to_new_memory():
    allocate(4 * MIB)
    other = allocate(8 * MIB)
    assert (len(other), spare_bytes()) == (8 * MIB, 0)


def test_no_more_than_128_mib_is_kept():
    tables = [allocate(2 * MIB) for _ in range(100)]
    tables.clear()
    assert spare_bytes() == 128 * MIB


def test_a_fork_inherits_no_spares():
    allocate(4 * MIB)
    if not (child := os.fork()):
        os._exit(bool(spare_bytes()))
    assert os.waitpid(child, 0)[1] == 0


def test_an_aggregate_sees_nothing_of_the_one_whose_pages_it_takes():
    for seed in range(3):
        keys = random.Random(seed).choices(range(200_000), k=200_000)
        counted = pyops.from_arrow(pa.table({"key": keys})).aggregate(by="key", n=pyops.count()).to_arrow()
        assert dict(zip(*counted.select(["key", "n"]).to_pydict().values(), strict=True)) == Counter(keys)
        assert spare_bytes()
