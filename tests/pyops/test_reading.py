import bz2
import csv
import gzip
import json
import os
import random
import struct
import threading
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import pyops
from fastpath import schema
from pyops.sources import files
from tests.pyops.sinks import Recorder, running

pytestmark = pytest.mark.filterwarnings("ignore::pyops.LossWarning")


def rows(stream, **options):
    return stream.to_arrow(**options).to_pylist()


def values(stream, name):
    return stream.select(name).to_arrow()[name].to_pylist()


def errors(stream):
    return [(row["line"], row["raw"]) for row in rows(stream.errors)]


@pytest.fixture(params=[7, 1 << 20])
def read_size(request, monkeypatch):
    monkeypatch.setattr(files, "READ_BYTES", request.param)


@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.log.gz", gzip.compress), ("a.txt.bz2", bz2.compress)])
def test_lines_keep_blanks_and_an_unended_last_one(save, read_size, name, pack):
    path = save(pack(b"\xef\xbb\xbfone\r\n\nbad \xff\nlast"), name)
    stream = pyops.read(path)
    assert rows(stream.select("line", "line_number", "path")) == [
        {"line": line, "line_number": number, "path": str(path)} for line, number in [("one", 1), ("", 2), ("last", 4)]
    ]
    assert errors(stream) == [(3, "bad \\xff")] and stream.columns == ["line"]


@pytest.mark.parametrize(("batch_rows", "workers"), [(3, 1), (2048, 1), (16, 2)])
def test_csv_agrees_with_pythons_reader(tmp_path, monkeypatch, batch_rows, workers):
    monkeypatch.setattr(files, "READ_BYTES", 16 * batch_rows)
    rng = random.Random(batch_rows)
    table = [[n, "x" + "".join(rng.choices('ab,"\n\r é;', k=rng.randrange(40))), rng.random()] for n in range(200)]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["n", "text", "x"], *table])
    found = rows(pyops.read(tmp_path / "a.csv").map(n="n + 0"), batch_rows=batch_rows, workers=workers)
    assert [list(row.values()) for row in found] == table


CLEAN = [
    {"name": "Zoë", "day": datetime(2025, 3, 14, tzinfo=UTC), "price": 1234.5, "ok": True},
    {"name": "Al", "day": datetime(2025, 3, 1, tzinfo=UTC), "price": None, "ok": False},
]


@pytest.mark.parametrize(
    "data",
    [
        "name,day,price,ok\nZoë,2025-03-14,1234.5,true\nAl,2025-03-01,,false\n".encode(),
        "\ufeffname;day;price;ok\r\nZoë;14.03.2025;1.234,5;TRUE\r\n;;;\r\nAl;01.03.2025;;FALSE".encode(),
        "name\tday\tprice\tok\nZoë\t3/14/25\t1234.50\tTrue\nAl\t3/1/25\tN/A\tFalse\n".encode("utf-16"),
        'Sales, March,,\n\nname,day,price,ok\nZoë,14 Mar 2025,"1,234.5",true\nAl,"March 1, 2025",,false\n'.encode(),
        'name, day, price, ok\nZoë, "Mar 14, 2025", 1234.5, true\n, , ,\nAl, 2025-03-01, #DIV/0!, false'.encode(),
        "sep=|\rname|day|price|ok|\rZoë|2025/3/14 12:00 AM| 1234.5 |true|\rAl|2025-03-01T01:00+01||false|\r".encode(),
    ],
)
def test_a_spreadsheets_file_reads_like_a_clean_one(save, data):
    stream = pyops.read(save(data, "a.csv"))
    assert rows(stream) == CLEAN and not stream.ledger.dropped


@pytest.mark.parametrize(
    ("data", "message", "fix", "expected"),
    [
        (b"a,b\n01/02/2025,x\n", "day_first", {"day_first": True}, datetime(2025, 2, 1, tzinfo=UTC)),
        (b"a;b\n1,234;x\n", "decimal", {"decimal": ","}, 1.234),
        (b"1,2\n3,4\n", "header=False", {"header": False, "schema": "a:int"}, 1),
        (b"a,caf\xe9\n\x80,1\n", "encoding", {"encoding": "cp1252"}, "€"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_fix(save, data, message, fix, expected):
    path = save(data, "a.csv")
    with pytest.raises(pyops.UsageError, match=message):
        pyops.read(path)
    assert values(pyops.read(path, **fix), "a")[0] == expected


def test_a_header_may_begin_with_an_unnamed_index(save):
    assert rows(pyops.read(save(b",a\n0,(5)\n1,7-\n", "a.csv"))) == [{"column_1": 0, "a": -5}, {"column_1": 1, "a": -7}]


@pytest.mark.parametrize("cells", [["a, b", "c;d"], ["a;b", "c;d", "e;f"], ["a", "", "b|c"]])
def test_one_column_is_not_taken_for_a_title(tmp_path, cells):
    pyops.source(cells).write(tmp_path / "a.csv").run()
    assert values(pyops.read(tmp_path / "a.csv"), "value") == cells


def test_codes_and_impossible_dates_stay_text(save):
    stream = pyops.read(
        save(b"zip,id,day,ip,tel\n01,123456789012345678901,31/02/2025,10.100.100.100,+4930123456", "a.csv")
    )
    assert {stream.types[name] for name in stream.columns} == {schema.TEXT}


def test_a_misfit_does_not_change_how_its_neighbours_are_read(save):
    good = ['"1,000",(2.5),"Fri, 14 Mar 2025"', " 7.0 ,NaN,2025-03-14T00:00Z", "NA,1e3,"]
    bad = ["2.5,1,", "1,x,", "1,1,2025-02-31", "99999999999999999999,1,"]
    options = {"schema": "n:int,x:float,t:time", "decimal": "."}
    clean = pyops.read(save("\n".join(["n,x,t", *good]).encode(), "a.csv"), **options)
    dirty = pyops.read(save("\n".join(["n,x,t", *bad, *good]).encode(), "b.csv"), **options)
    assert repr(rows(dirty)) == repr(rows(clean)) and values(clean, "n") == [1000, 7, None]
    assert errors(dirty) == list(enumerate(bad, 2))


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("prefix", ["0x", "0X"])
def test_hexadecimal_digits_that_overflow_a_signed_column_are_a_misfit(save, bits, prefix):
    most = 2 ** (bits - 1) - 1
    lines = ["n", "-3", f"{prefix}{most:x}", f"{prefix}{most + 1:x}", "4"]
    stream = pyops.read(save("\n".join(lines).encode(), "a.csv"), schema=f"n:int{bits}")
    assert values(stream, "n") == [-3, most, 4]
    assert errors(stream) == [(4, lines[3])]


def test_bad_csv_lines_have_their_place_and_spare_the_rest(save, read_size):
    path = save(b'n,s\n1,"a\nb"\n2\n3,c,d\nx,e\n4,"open\n5,f\n6,"g"\n', "a.csv")
    stream = pyops.read(path, schema={"n": int})
    assert rows(stream.select("s", "line_number")) == [
        {"s": s, "line_number": number} for s, number in [("a\nb", 2), ("f", 8), ("g", 9)]
    ]
    assert errors(stream) == [(4, "2"), (5, "3,c,d"), (6, "x,e"), (7, '4,"open')]
    ledger = stream.run()
    assert ledger.dropped == {"bad_input": 4} and ledger.rows == 3


def test_raising_keeps_the_rows_before_the_bad_line(save, tmp_path, read_size):
    stream = pyops.read(save(b'{"n":1}\n{"n":\n{"n":3}\n', "a.jsonl"), errors="raise")
    with pytest.raises(pyops.InputError, match=r"a\.jsonl, line 2: it is not one whole JSON object"):
        stream.write(tmp_path / "out.csv").run()
    assert (tmp_path / "out.csv").read_text() == "n\n1\n"


@pytest.mark.parametrize(("name", "head", "line"), [("a.csv", "n\n", "{}\n"), ("a.jsonl", "", '{{"n":{}}}\n')])
def test_a_late_misfit_is_reported_and_can_be_read_by_its_type(save, monkeypatch, name, head, line):
    monkeypatch.setattr(files, "SAMPLE_BYTES", 64)
    path = save((head + "".join(map(line.format, [*range(100), 2.5, 7]))).encode(), name)
    with pytest.warns(pyops.LossWarning) as warned:
        assert values(pyops.read(path), "n") == [*range(100), 7]
    assert "'n' is '2.5', which is not of type int64" in str(warned[0].message)
    assert values(pyops.read(path, schema={"n": float}), "n")[-2:] == [2.5, 7]


def test_a_late_key_is_reported(save, monkeypatch):
    monkeypatch.setattr(files, "SAMPLE_BYTES", 64)
    ledger = pyops.read(save(b'{"n":1}\n' * 50 + b'{"n":2,"new":3}\n', "a.jsonl")).write(Recorder()).run()
    assert ledger.rows == 51 and "the key 'new'" in next(ledger.warnings())


def test_json_of_any_shape_is_kept_and_bad_lines_are_placed(save, read_size):
    good = [{"n": 1, "any": "a", "in": {"l": [1.5]}}, {"n": None, "any": [2], "in": {"l": []}}]
    bad = ["null", '{"n":1}{"n":2}', '{"n":}', '{"any":"\\ud800"}']
    stream = pyops.read(save("\n".join([json.dumps(good[0]), *bad, "", json.dumps(good[1])]).encode(), "a.jsonl"))
    assert rows(stream) == [good[0], {**good[1], "any": "[2]"}]
    assert errors(stream) == list(enumerate(bad, 2)) and values(stream, "n") == [1, None]


def test_files_are_matched_by_column_name_and_marked(save, tmp_path):
    paths = [save(b"a,b\n1,x\n", "d/1.csv"), save(b"", "d/2.csv"), save(b"B;A;c\ny;2;\n", "d/3.csv")]
    save(b"junk", "d/.hidden")
    for where in (tmp_path / "d", tmp_path / "d/*.csv", paths):
        pyops.read(where, defaults={"c": "-"}).write(seen := Recorder()).run()
        first, second = {"a": 1, "b": "x", "c": "-"}, {"a": 2, "b": "y", "c": "-"}
        assert seen.events == [first, str(paths[0]), str(paths[1]), second, str(paths[2])]


def test_a_damaged_file_fails_the_run_after_the_others(save, tmp_path):
    save(gzip.compress(b"a\n" * 9)[:-9], "d/1.log.gz"), save(b"b\n", "d/2.log")
    with pytest.raises(pyops.InputError, match=r"1\.log\.gz: it is cut off"):
        pyops.read(tmp_path / "d", delete=True).write(seen := Recorder()).run()
    assert seen.rows[-1] == {"line": "b"} and os.listdir(tmp_path / "d") == ["1.log.gz"]
    with pytest.raises(pyops.InputError, match="No such file"):
        pyops.read(tmp_path / "missing.csv")


def test_an_overlong_record_costs_only_itself(save, read_size):
    stream = pyops.read(save(b"a\n" + b"x" * 50 + b"\nb\n", "a.log"), max_record=10)
    assert values(stream, "line") == ["a", "b"] and errors(stream) == [(2, "x" * 10)]


def test_blocks_and_records(save, tmp_path, read_size):
    assert values(pyops.read(save(b"abcdefgh", "a.bin"), block_size=3), "block") == [b"abc", b"def", b"gh"]
    records = [b"", b"a\n\0", bytes(300)]
    pyops.source(records).write(path := tmp_path / "a.records").run()
    assert path.read_bytes() == b"".join(len(each).to_bytes(4) + each for each in records)
    path.write_bytes(path.read_bytes() + b"\0\0\0\x09ab")
    stream = pyops.read(path)
    assert values(stream, "record") == records and values(stream.errors, "reason") == ["the record is cut off"]


@pytest.fixture
def typed():
    table = [{"time": datetime(2025, 1, day, tzinfo=UTC), "ip": f"10.0.0.{day}", "l": [day]} for day in range(1, 7)]
    return table, pyops.source(table, schema={"ip": "address"})


@pytest.mark.parametrize("ending", ["parquet", "arrow", "jsonl"])
@pytest.mark.parametrize("binary", [False, True])
def test_what_we_wrote_reads_back(tmp_path, typed, ending, binary):
    table, stream = typed
    stream.write(tmp_path / f"a.{ending}", binary_addresses=binary, rotate=4).run()
    back = pyops.read(tmp_path, schema={"ip": "address"} if ending == "jsonl" else None)
    assert back.select("*").types == stream.types and rows(back) == table and back.run().rows == 6
    assert values(back.filter("ip in '10.0.0.4/31'"), "line_number") == [4, 1]


def test_parquet_outside_the_times_is_skipped(tmp_path, typed):
    table, stream = typed
    pq.write_table(stream.to_arrow(), tmp_path / "a.parquet", row_group_size=2, coerce_timestamps="ms")
    back = pyops.read(tmp_path / "a.parquet", start="2025-01-04", end="2025-01-05")
    assert rows(back) == table[3:4] and back.ledger.counted == {"row_groups_skipped": 2}


@pytest.mark.parametrize("format", ["csv", "arrow"])
def test_a_pipe_is_sampled_without_losing_its_start(tmp_path, format):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pyops.from_arrow(pa.table({"n": range(300_000)})).write(pipe, format).run)
    writer.start()
    assert values(pyops.read(pipe, format), "n") == list(range(300_000))
    writer.join()


def test_an_input_goes_only_after_a_full_read_and_a_saved_output(save, tmp_path):
    path = save(b"a\nb\n", "in/a.log")
    save(b"older", "done/a.log")
    pyops.read(path, delete=True).limit(1).run()
    with pytest.raises(pyops.OutputError):
        pyops.read(path, delete=True).write("/dev/full", "csv").run()
    with pytest.raises(pyops.UsageError, match="is an input"):
        pyops.read(path).write(path).run()
    pyops.read(path, move_to=tmp_path / "done").run()
    assert not path.exists() and sorted(os.listdir(tmp_path / "done")) == ["a.log", "a_0001.log"]


def test_following_waits_for_whole_lines_and_survives_rotation(save):
    path = save(b"one\ntw", "a.log")
    with running(pyops.read(path, follow=True).write(seen := Recorder())), open(path, "ab", 0) as old:
        seen.wait_for(1)
        path.rename(path.with_suffix(".1"))
        old.write(b"o\n")
        path.write_bytes(b"three and more\n")
        seen.wait_for(3)
        path.write_bytes(b"four\n")
        seen.wait_for(4)
    lines = [{"line": line} for line in ("one", "two", "three and more", "four")]
    assert seen.events == [*lines[:2], str(path), lines[2], str(path), lines[3], str(path)]


def test_scanned_files_are_read_once_each_and_again_if_replaced(save, tmp_path):
    a, b = save(b"1\n2\n", "d/a.txt"), save(b"", "d/b.txt")
    save(b"no", "d/.x"), save(b"no", "d/c.tmp"), save(b"no", "d/sub.txt/d.txt")
    with running(pyops.scan(tmp_path / "d", "*.txt", every="20ms", order="name").read().write(seen := Recorder())):
        seen.wait_for(2)
        save(b"3", "new").rename(a)
        seen.wait_for(3)
    assert seen.events == [{"line": "1"}, {"line": "2"}, str(a), str(b), {"line": "3"}, str(a)]


def test_one_scan_goes_oldest_first_and_can_move(save, tmp_path):
    for age, name in enumerate("abc"):
        os.utime(save(name.encode() * age, f"d/{name}"), (100 - age, 100 - age))
    found = rows(pyops.scan(tmp_path / "d", once=True, move_to=tmp_path / "e").select("path", "size"))
    assert found == [{"path": str(tmp_path / "e" / name), "size": 2 - age} for age, name in enumerate("cba")]


@pytest.mark.parametrize(("batch_rows", "workers"), [(1, 1), (2048, 2)])
def test_a_missing_file_in_a_stream_is_an_error_row(save, tmp_path, batch_rows, workers):
    paths = [str(save(b"N,x\n1,\n2,\n", "a.csv")), str(tmp_path / "gone.csv"), str(save(b"n\n3\n", "b.csv"))]
    stream = pyops.source(paths).read("csv", schema="n:int")
    assert rows(stream, batch_rows=batch_rows, workers=workers) == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert rows(stream.errors) == [{"reason": "there is no such file", "path": paths[1], "line": None, "raw": None}]


@pytest.mark.parametrize(("format", "write"), [("parquet", pq.write_table), ("arrow", pyarrow.feather.write_feather)])
def test_text_in_a_typed_file_that_is_not_utf8_is_escaped(tmp_path, format, write):
    write(pa.table({"name": pa.array([b"ok", b"a\xff", None]).view(pa.string())}), tmp_path / "file")
    assert values(pyops.read(tmp_path / "file", format), "name") == ["ok", r"a\xff", None]


def test_an_arrow_file_with_a_damaged_offset_is_refused(tmp_path):
    path = tmp_path / "a.arrow"
    pyops.from_arrow(pa.table({"name": ["abcdefg", "hijk"]})).write(path).run()
    path.write_bytes(path.read_bytes().replace(struct.pack("<3i", 0, 7, 11), struct.pack("<3i", 0, 5000, 11)))
    with pytest.raises(pyops.InputError, match=r"cannot read .*a\.arrow.*[Oo]ffset"):
        pyops.read(path).to_arrow()


def test_a_json_key_that_is_no_text_costs_only_itself(save):
    path = save(rb'{"a": 1, "\ud800": 2, "a\u0000b": 5, "b": {"\udc00": 3, "c": 4}}', "a.jsonl")
    assert rows(pyops.read(path)) == [{"a": 1, "b": {"c": 4}}]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("a,a_3,a", ["a", "a_3", "a_3_3"]),
        ("a,a,a_2", ["a", "a_2_2", "a_2"]),
        ("column_2,,b", ["column_2", "column_2_2", "b"]),
        ("path,source_path,b", ["path", "source_path", "b"]),
    ],
)
def test_a_name_that_we_make_up_is_never_one_that_the_file_has(save, header, names):
    assert rows(pyops.read(save(f"{header}\nx,y,z\n".encode(), "a.csv"))) == [dict(zip(names, "xyz", strict=True))]


def test_a_byte_order_mark_further_in_is_data_wherever_a_read_begins(save, read_size):
    cells = ["\ufeff", "\ufeffx", "y", "\ufeffz"]
    assert values(pyops.read(save("\n".join(["a", *cells]).encode(), "a.csv")), "a") == cells


def test_a_codec_that_gives_no_text_is_refused(save):
    with pytest.raises(pyops.UsageError, match="no encoding of text is called 'hex'"):
        pyops.read(save(b"a\nx\n", "a.csv"), encoding="hex")


def test_a_name_with_nul_is_refused_before_the_run(save):
    with pytest.raises(pyops.UsageError, match="has a NUL"):
        pyops.read(save(b"id,b\0c\n1,2\n", "a.csv"))
