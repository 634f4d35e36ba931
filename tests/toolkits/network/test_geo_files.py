"""Database files that are wrong, hostile, or change during a run."""

import gc
import gzip
import io
import random
import tarfile
import threading
import warnings
from contextlib import suppress

import maxminddb
import pyarrow as pa
import pytest

import pyops
from fastpath.state.pages import spare_bytes
from pyops import InputError, LossWarning, UsageError, loops, reloading
from toolkits.network.geoip import files, geo
from toolkits.network.geoip.build import Typed, build
from toolkits.network.geoip.decoder import Stored


def database(city):
    return build({"1.0.0.0/8": {"city": {"names": {"en": city}}, "location": {"latitude": 1.5}}})


def with_record(raw):
    """A database in which every IPv4 address has these bytes as its record."""
    sound = build({"0.0.0.0/0": "x"}, ip_version=4)
    return sound.replace(b"\x41x" + files.MARKER, raw + files.MARKER)


def tar(content):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        member = tarfile.TarInfo("City.mmdb")
        member.size = len(content)
        writer.addfile(member, io.BytesIO(content))
    return archive.getvalue()


OLD, NEW = database("Old"), database("New")
CITY = b"\xe1\x44city"  # A map of one member, up to its value.


@pytest.fixture
def path(tmp_path):
    (tmp_path / "City.mmdb").write_bytes(OLD)
    return tmp_path / "City.mmdb"


BAD_FILES = {
    "the file is empty": b"",
    "cut short": OLD[: len(OLD) // 2],
    "not an MMDB database": OLD + bytes(files.METADATA_BYTES),
    "gzip file; unpack it": gzip.compress(tar(OLD)),
    "tar file; unpack it": tar(OLD),
    "not of the size that the metadata states": OLD[100:],
    "has no node_count": OLD.replace(b"node_count", b"node_xount"),
    "impossible tree": OLD.replace(b"record_size\xa1\x1c", b"record_size\xa1\x1d"),
    "version 3": OLD.replace(b"major_version\xa1\x02", b"major_version\xa1\x03"),
    "back to the root": OLD[:70] + bytes(70) + OLD[140:],
    "outside its section": with_record(CITY + b"\x3f\xff\xff\xff\xff"),
    "pointer leads to a pointer": with_record(b"\x20\x00"),
    "impossible type or size": with_record(CITY + b"\x63abc"),
    "key is not text": with_record(b"\xe1\xa0\xa0"),
    "too many values": with_record(b"\xe2\x41a" + b"\x01\x04" * 100_000),
    "not UTF-8": with_record(CITY + b"\x42\xc0\x80"),
    "longer than 8 KiB": database("x" * 9000),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_in_one_line(path, cause):
    path.write_bytes(BAD_FILES[cause])
    with pytest.raises(InputError, match=rf"\A{path}: .*{cause}.*\Z"):
        geo(path)


def test_a_missing_file_and_a_directory_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        geo(tmp_path / "absent.mmdb")
    with pytest.raises(InputError, match="not a regular file"):
        geo(tmp_path)


def test_a_file_cut_anywhere_is_refused(path):
    for size in range(OLD.rindex(b"record_size") + len("record_size") + 2):
        path.write_bytes(OLD[:size])
        with pytest.raises(InputError):
            geo(path)


def test_the_last_marker_starts_the_metadata(path):
    path.write_bytes(build({"1.0.0.0/8": {"decoy": files.MARKER + b"\xe0", "city": "Real"}}))
    assert geo(path).lookup(["1.1.1.1"])["city"].to_pylist() == ["Real"]


@pytest.mark.parametrize("address", ["0.0.0.0", "::"])
def test_a_loop_in_the_tree_ends(path, address):
    sound = build({"0.0.0.0/8": "x"}, record_size=32)
    path.write_bytes(sound[: 8 * 100] + (100).to_bytes(4) + sound[8 * 100 + 4 :])
    with pytest.raises(InputError, match="deeper than an address is long"):
        geo(path).lookup([address])


def test_a_record_that_contains_itself_is_followed_only_as_far_as_the_path(path):
    path.write_bytes(with_record(b"\xe2\x41a\x20\x00\x41b\xa1\x07"))
    assert geo(path, fields={"b": "a.a.a.b"}).lookup(["1.1.1.1"], "b").to_pylist() == [{"b": 7}]


def test_text_is_accepted_exactly_when_it_is_utf8(path):
    edges = bytes.fromhex("41 7f 80 8f 90 9f a0 bf c1 c2 df e0 ed ef f0 f4 f5")
    for text in [bytes([a, b]) + b"\x80" * more for a in edges for b in edges[:8] for more in range(3)]:
        path.write_bytes(build({"0.0.0.0/1": {"city": Typed(Stored.STRING, text)}}, ip_version=4))
        wanted = found = None
        with suppress(UnicodeDecodeError):
            wanted = text.decode()
        with suppress(InputError):
            found = geo(path).lookup(["1.1.1.1"])["city"][0].as_py()
        assert found == wanted


@pytest.mark.parametrize("record_size", [24, 28, 32])
def test_a_mutated_file_is_refused_or_reads_as_maxminddb_reads_it(path, record_size):
    rng = random.Random(record_size)
    records = {f"{n}.0.0.0/8": {"a": [n, {"b": 1.5}], "in": {"name": f"Å{n % 3}"}} for n in range(8)}
    sound = build(records, record_size=record_size, ip_version=4)
    asked = [f"{n}.1.1.1" for n in range(9)]
    refused = compared = 0
    for _ in range(400):
        mutated = bytearray(sound)
        for _ in range(rng.randint(1, 2)):
            end = rng.choice([sound.index(files.MARKER), len(sound)])
            mutated[rng.randrange(end)] = rng.getrandbits(8)
        path.write_bytes(mutated)
        try:
            found = geo(path, fields={"name": "in.name"}).lookup(asked)
        except (InputError, UsageError):
            refused += 1
            continue
        found.validate(full=True)
        for address, name in zip(asked, found["name"].to_pylist(), strict=True):
            if isinstance(wanted := oracle_name(path, address), str):
                assert name == wanted
                compared += 1
    assert refused > 50 and compared > 200


def oracle_name(path, address):
    with suppress(Exception), maxminddb.open_database(path, maxminddb.MODE_MEMORY) as reader:
        return reader.get(address)["in"]["name"]


@pytest.fixture
def cities_during(path, monkeypatch):
    """Run a stream, writing each version over the file in turn. Gives the city after each, and the notes."""
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0)
    monkeypatch.setattr(loops, "SLICE_SECONDS", 1e-5)
    batch = pa.record_batch({"a": ["1.1.1.1"] * 8192, "b": ["1.1.1.1"] * 8192})
    turns = 6  # Enough to see a change, see it settle, and take the loader's result.

    def run(*versions):
        def batches():
            for version in versions:
                path.unlink() if version is None else path.write_bytes(version)
                for _ in range(turns):
                    for loader in set(threading.enumerate()) - threads:
                        loader.join(5)
                    yield batch

        threads = set(threading.enumerate())
        source = pyops.from_arrow(pa.RecordBatchReader.from_batches(batch.schema, batches()))
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            rows = source.enrich(geo(path), on=["a", "b"]).select("a_city", "b_city").to_arrow()
        ends = rows.take([(n + 1) * turns * len(batch) - 1 for n in range(len(versions))]).to_pydict()
        assert ends["a_city"] == ends["b_city"]
        assert rows["a_city"].null_count == 0
        return ends["a_city"], [str(note.message) for note in notes]

    return run


def test_a_file_overwritten_in_place_is_taken_up_between_batches(cities_during):
    assert cities_during(OLD, database("Newer"), database("Newest")) == (["Old", "Newer", "Newest"], [])


def test_an_unfinished_update_keeps_the_old_version_with_one_note(cities_during, path):
    cities, notes = cities_during(b"", NEW[:300], None, BAD_FILES["not UTF-8"], NEW)
    assert cities == ["Old", "Old", "Old", "Old", "New"]
    assert notes == [f"{path}: the file is empty; still using the version read earlier"]


def test_lookup_reads_the_file_again_only_when_it_has_changed(path, monkeypatch):
    loads, load = [], files.load
    monkeypatch.setattr(files, "load", lambda *given: loads.append(given) or load(*given))
    lookup = geo(path)
    assert [lookup.lookup(["1.1.1.1"])["city"][0].as_py() for _ in range(3)] == ["Old"] * 3
    assert len(loads) == 1
    path.write_bytes(database("Newer"))
    assert lookup.lookup(["1.1.1.1"])["city"].to_pylist() == ["Newer"]
    path.write_bytes(b"")
    with pytest.warns(LossWarning, match="still using"):
        assert lookup.lookup(["1.1.1.1"])["city"].to_pylist() == ["Newer"]


def test_the_database_is_never_overwritten_by_an_output(path):
    rows = pyops.from_arrow(pa.table({"ip": ["1.1.1.1"]})).enrich(geo(path), on="ip")
    with pytest.raises(UsageError, match="is an input"):
        rows.write(path, "jsonl").run()
    assert path.read_bytes() == OLD


def test_memory_goes_to_the_next_database_only_once_the_last_is_done_with(tmp_path):
    def load(city):
        record = {"city": {"names": {"en": city}}}
        (tmp_path / city).write_bytes(build({"1.0.0.0/8": record, "2.0.0.0/8": {"bulk": bytes(2 << 20)}}))
        return geo(tmp_path / city)

    def city_in(lookup):
        return lookup.lookup(["1.1.1.1"], "city")["city"][0].as_py()

    gc.collect()  # Or another test's database could become the spare.
    kept = load("Kept")
    rows = pyops.from_arrow(pa.table({"ip": ["1.1.1.1"]})).enrich(load("Planned"), on="ip").select("ip_city")
    for city in ("A long name, to leave something behind", "B", "C"):
        assert city_in(load(city)) == city
        assert spare_bytes() == 4 << 20
    assert (city_in(kept), rows.to_arrow()["ip_city"].to_pylist()) == ("Kept", ["Planned"])
    assert not spare_bytes()


@pytest.mark.parametrize("module", [files, reloading], ids=["database", "text"])
@pytest.mark.parametrize("renamed", [True, False])
def test_a_file_may_be_replaced_while_it_is_read_but_not_written_over(tmp_path, monkeypatch, module, renamed):
    path, versions = tmp_path / "City.mmdb", [OLD, database("Newer")]
    if module is reloading:
        path, versions = (
            tmp_path / "cities.csv",
            [b"network,city\n1.0.0.0/8,%s\n" % each for each in (b"Old", b"Newer")],
        )
    path.write_bytes(versions[0])
    last_write = reloading.last_write

    def update_after(descriptor):
        monkeypatch.undo()
        before, written = last_write(descriptor), path.with_suffix(".new") if renamed else path
        written.write_bytes(versions[1])
        written.rename(path)
        return before

    monkeypatch.setattr(module, "last_write", update_after)
    if renamed:
        assert geo(path).lookup(["1.1.1.1"])["city"].to_pylist() == ["Newer"]
    else:
        with pytest.raises(InputError, match="changed while it was being read"):
            geo(path)
