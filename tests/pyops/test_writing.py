import gzip
import json
import os
import random
import resource
import subprocess
import sys
from functools import partial

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import pyops
from fastpath.writers import layouts
from fastpath.writers.lines import LineWriter
from pyops.formats import FORMAT_BY_NAME, Format
from pyops.outputs import Output

READERS = {
    "csv": pa.csv.read_csv,
    "jsonl": pa.json.read_json,
    "jsonl.gz": pa.json.read_json,
    "parquet": pq.read_table,
    "arrow": lambda path: pa.ipc.open_file(path).read_all(),
}


def events(count, seconds=None):
    times = pa.array([10**9 * second for second in seconds or range(count)], pa.timestamp("ns", "UTC"))
    return pyops.from_arrow(pa.table({"n": range(count), "word": [f"w{n * n}" for n in range(count)], "time": times}))


def contents(folder, ending="csv"):
    return {path.name: READERS[ending](path)["n"].to_pylist() for path in sorted(folder.iterdir())}


@pytest.mark.parametrize("ending", READERS)
@pytest.mark.parametrize(("batch_rows", "workers"), [(1, 1), (2048, 1), (4, 2)])
def test_rotation_by_rows_makes_whole_files_and_reports_them(tmp_path, ending, batch_rows, workers):
    written = events(7).map(m="n + 1").write(tmp_path / f"out.{ending}", rotate=3)
    closed = written.closed.to_arrow(batch_rows=batch_rows, workers=workers).to_pylist()
    names = [f"out-00000{index}.{ending}" for index in (1, 2, 3)]
    assert contents(tmp_path, ending) == dict(zip(names, [[0, 1, 2], [3, 4, 5], [6]], strict=True))
    assert closed == [
        {"path": str(tmp_path / name), "rows": rows, "bytes": (tmp_path / name).stat().st_size}
        for name, rows in zip(names, [3, 3, 1], strict=True)
    ]


@pytest.mark.parametrize("batch_rows", [1, 2048])
def test_rotation_by_time_follows_the_rows_and_spares_an_earlier_run(tmp_path, batch_rows):
    for _ in range(2):
        events(5, [1, 59, 60, 58, 200]).write(tmp_path / "out.csv", rotate="1m").run(batch_rows=batch_rows)
    periods = {"0000": [0, 1], "0100": [2, 3], "0300": [4]}
    assert contents(tmp_path) == {
        f"out-19700101T00{start}Z{again}.csv": rows for start, rows in periods.items() for again in ("", "_0001")
    }


def test_numbering_goes_on_from_an_earlier_run(tmp_path):
    (tmp_path / "out-000041.csv").write_text("n\n9\n")
    events(2).write(tmp_path / "out.csv", rotate="5 rows").run()
    assert contents(tmp_path) == {"out-000041.csv": [9], "out-000042.csv": [0, 1]}


@pytest.mark.parametrize("batch_rows", [7, 2048])
def test_rotation_by_size_ends_a_file_with_the_line_that_fills_it(tmp_path, batch_rows):
    events(1000).write(tmp_path / "out.jsonl", rotate="10kB").run(batch_rows=batch_rows)
    files = [path.read_bytes().splitlines(keepends=True) for path in sorted(tmp_path.iterdir())]
    assert [json.loads(line)["n"] for lines in files for line in lines] == list(range(1000))
    assert all(sum(map(len, lines[:-1])) < 10_000 <= sum(map(len, lines)) for lines in files[:-1])


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_columnar_files_come_near_their_size(tmp_path, ending):
    events(100_000).write(tmp_path / f"out.{ending}", rotate="400kB").run()
    sizes = [path.stat().st_size for path in sorted(tmp_path.iterdir())]
    assert len(sizes) > 1 and all(400_000 <= size < 600_000 for size in sizes[:-1])
    assert [n for rows in contents(tmp_path, ending).values() for n in rows] == list(range(100_000))


def test_workers_rotate_their_own_parts_of_a_directory(tmp_path):
    events(1000).map(m="n + 1").write(f"{tmp_path}/parts/", rotate=100).run(workers=2, batch_rows=30)
    parts = contents(tmp_path / "parts", "parquet").values()
    assert sorted(n for rows in parts for n in rows) == list(range(1000)) and max(map(len, parts)) == 100


def test_a_value_in_a_name_cannot_leave_the_folder(tmp_path):
    rows = pyops.from_arrow(pa.table({"n": [1, 2], "key": ["../up", None]}))
    rows.write(tmp_path / "{key}-{index:02}.csv", rotate=1).run()
    assert contents(tmp_path) == {"_-02.csv": [2], "_._up-01.csv": [1]}


def test_no_rows_make_no_rotated_file(tmp_path):
    events(0).write(tmp_path / "out.parquet", rotate="1m").run()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("rotate", ["100M", 0, "soon", "-5", "0s", 1.5])
def test_an_unclear_rotation_is_refused(tmp_path, rotate):
    with pytest.raises(pyops.UsageError):
        events(1).write(tmp_path / "out.csv", rotate=rotate)


@pytest.mark.parametrize(("name", "opener"), [("a.csv", open), ("a.csv.gz", gzip.open)])
def test_appending_keeps_one_header_and_refuses_another(tmp_path, name, opener):
    for _ in range(2):
        events(2).select("n").write(tmp_path / name, append=True).run()
    with pytest.raises(pyops.OutputError, match="its header is not word"):
        events(2).select("word").write(tmp_path / name, append=True).run()
    with opener(tmp_path / name, "rt") as file:
        assert file.read() == "n\n0\n1\n0\n1\n"


def test_appending_ends_an_unfinished_line_and_a_value_cannot_forge_one(tmp_path):
    (tmp_path / "a.log").write_text("old")
    pyops.from_arrow(pa.table({"line": ['a\t"b"', None, "c\nd"]})).write(tmp_path / "a.log", append=True).run()
    assert (tmp_path / "a.log").read_text() == 'old\na\t"b"\n\nc\\nd\n'


def test_flushed_rows_can_be_read_during_the_run(tmp_path):
    path, seen = tmp_path / "a.log", []
    written = events(4).select("n").write(path, flush=2)
    written.filter(lambda row: seen.append(path.read_text()) or True).run(batch_rows=1)
    assert seen == ["", "0\n1\n", "0\n1\n", "0\n1\n2\n3\n"]


def test_a_registered_format_is_chosen_compressed_and_rotated(tmp_path, monkeypatch):
    def make(target):
        return LineWriter(target.fields[:1], target.output, layouts.lines, False)

    monkeypatch.setitem(FORMAT_BY_NAME, "first", Format("first", ("1st",), make, streams=True))
    events(3).write(tmp_path / "a.1st.gz", rotate=2).run()
    assert [gzip.decompress(path.read_bytes()) for path in sorted(tmp_path.iterdir())] == [b"0\n1\n", b"2\n"]


def in_a_process(code, *arguments, **options):
    command = [sys.executable, "-c", f"import os, sys, pyops\nfrom pyops.outputs import Output\n{code}"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=60, **options)


def test_a_run_removes_what_killed_runs_left_but_no_file_that_is_being_written(tmp_path):
    busy = Output(str(tmp_path / "busy.csv"), "csv")
    busy.open()
    (tmp_path / ".mine.csv.0123abcd.tmp").touch()
    recent, stale = (tmp_path / f".{name}.fastpath-00000000-0123abcd.tmp" for name in ("recent", "stale"))
    recent.touch(), stale.touch(), os.utime(stale, (0, 0))  # Those of another host.
    for name in "abc":
        in_a_process("Output(sys.argv[1], 'csv').open(); os.kill(os.getpid(), 9)", tmp_path / name)
    busy.close(True)
    assert sorted(path.name.split(".fastpath")[0] for path in tmp_path.iterdir()) == [
        ".c", ".mine.csv.0123abcd.tmp", ".recent", "busy.csv",
    ]  # fmt: skip


def test_a_name_of_many_wide_characters_can_be_written(tmp_path):
    events(2).write(tmp_path / f"{'語' * 83}.csv").run()
    assert list(contents(tmp_path).values()) == [[0, 1]]


def test_a_file_in_place_ends_in_a_whole_line_when_there_is_no_more_room(tmp_path):
    code = "pyops.from_arrow(__import__('pyarrow').table({'n': range(10**5)})).write(sys.argv[1], flush=1).run()"
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (99_999, 99_999))
    done = in_a_process(code, tmp_path / "out.jsonl", preexec_fn=limit)
    assert f"cannot write {tmp_path}/out.jsonl: File too large" in done.stderr
    text = (tmp_path / "out.jsonl").read_text()
    assert text == "".join(f'{{"n":{n}}}\n' for n in range(text.count("\n"))) != ""


def test_a_quote_is_doubled_wherever_it_is_in_a_cell(tmp_path):
    cells = ["," * at + '"' * count + "x" * rest for at in range(35) for count in range(3) for rest in (0, 1, 16)]
    pyops.source(cells).write(tmp_path / "out.csv").run()
    expected = ['"' + cell.replace('"', '""') + '"' if not cell.isalpha() else cell for cell in cells]
    assert (tmp_path / "out.csv").read_text().splitlines() == ["value", *expected]


@pytest.mark.parametrize("odd_share", [0.001, 0.05, 0.5])
@pytest.mark.parametrize("null_share", [0, 0.01])
def test_json_escapes_text_in_whichever_rows_need_it(tmp_path, odd_share, null_share):
    chance = random.Random(1)

    def text():
        letters = chance.choices('a"\\\n\0é', [5 / odd_share, *[1] * 5], k=chance.randrange(40))
        return None if chance.random() < null_share else "".join(letters)

    rows = [{"first": text(), "second": text()} for _ in range(3000)]
    pyops.from_arrow(pa.Table.from_pylist(rows)).write(tmp_path / "out.jsonl").run()
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == rows
