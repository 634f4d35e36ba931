"""Reads a database file into private memory, and again when it changes."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import partial

from fastpath.errors import InputError
from fastpath.state.pages import allocate, release_spares
from pyops.reloading import Reloaded, last_write
from toolkits.network.geoip.entries import Extractor
from toolkits.network.geoip.fields import GeoField
from toolkits.network.geoip.tree import Database

MARKER = b"\xab\xcd\xefMaxMind.com"
METADATA_BYTES = 128 * 1024  # The last marker is at most this far from the end.
PADDING = 64
PACKINGS = {
    "gzip": (0, b"\x1f\x8b\x08"),
    "zip": (0, b"PK\x03\x04"),
    "zstd": (0, b"\x28\xb5\x2f\xfd"),
    "xz": (0, b"\xfd7zXZ\0"),
    "bzip2": (4, b"1AY&SY"),
    "tar": (257, b"ustar"),
}


def load(path: str, name: str) -> Database:
    """A copy, because a mapping of the file would fault if an update script cut it short."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{name}: not a regular file, so not an MMDB database")
        with open(path, "rb") as file:
            size, _ = before = last_write(file.fileno())
            marker = _find_marker(file.fileno(), size, name)
            memory = allocate(size + PADDING)
            if file.readinto(memory) != size or last_write(file.fileno()) != before:
                raise InputError(f"{name}: the database changed while it was being read")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    return Database(name, memory, size, marker, marker + len(MARKER))


def _find_marker(descriptor: int, size: int, name: str) -> int:
    if not size:
        raise InputError(f"{name}: the file is empty")
    head = os.pread(descriptor, 512, 0)
    for packing, (offset, magic) in PACKINGS.items():
        if head.startswith(magic, offset):
            raise InputError(f"{name}: this is a {packing} file; unpack it and use the .mmdb file inside")
    tail_start = max(size - METADATA_BYTES, 0)
    marker = os.pread(descriptor, size - tail_start, tail_start).rfind(MARKER)
    if marker < 0:
        raise InputError(f"{name}: not an MMDB database, or one that is cut short: it ends without metadata")
    return tail_start + marker


class DatabaseFile(Reloaded[Database]):
    def __init__(self, name: str, path: str | None = None) -> None:
        self.name = name
        path = path or os.path.abspath(name)
        super().__init__(path, partial(load, path, name))

    def __reduce__(self) -> tuple[object, ...]:
        return DatabaseFile, (self.name, self.path)

    def renew(self, fields: Sequence[GeoField], wait: bool) -> Iterator[str]:
        """Take up a new version if all its `fields` can be read."""
        release_spares()  # Or a long run would keep the version before this one.
        return self.refresh(partial(self._surveyed, fields), wait)

    def _surveyed(self, fields: Sequence[GeoField]) -> Database:
        database = load(self.path, self.name)
        Extractor(database, fields).survey(thorough=True)
        return database
