"""What is read from a file, and read again in the background when the file changes."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from fastpath.errors import InputError

if TYPE_CHECKING:
    from threading import Thread

POLL_SECONDS = 0.25

T = TypeVar("T")
Stamp = tuple[int, ...]  # Differs between versions of a file. Empty if there is none.


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def last_write(descriptor: int) -> tuple[int, int]:
    """Size and time. Unlike a stamp, it stays when a new version is renamed over the file, which leaves it whole."""
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def read_text(path: str, name: str) -> str:
    """One version of a text file. Bytes that are not UTF-8 become surrogates, so that they can be in comments."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{name}: not a regular file")
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            before, text, after = last_write(file.fileno()), file.read(), last_write(file.fileno())
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    if after != before:
        raise InputError(f"{name}: the file changed while it was being read")
    if "\0" in text:
        raise InputError(f"{name}: not plain text; unpack it, or save it as UTF-8")
    return text


class Reloaded(Generic[T]):
    """`content` is from the latest sound version. Reading an unsound one raises InputError."""

    def __init__(self, path: str, read: Callable[[], T]) -> None:
        self.path = path
        self._tried = self._polled = stamp(path)
        self.content = read()
        self._next_poll = 0.0
        self._loader: Thread | None = None
        self._outcome: tuple[Stamp, T | InputError] | None = None
        self._failing = False

    def refresh(self, read: Callable[[], T], wait: bool) -> Iterator[str]:
        """Take up a new version, or else yield a note, once.

        Unless told to wait, this leaves the file to settle, and the reading to another thread.
        """
        if not wait and time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + POLL_SECONDS
        previous, self._polled = self._polled, stamp(self.path)
        if wait and self._loader:
            self._loader.join()
        if self._loader and self._loader.is_alive():
            return
        yield from self._take_outcome()
        if self._polled != self._tried and (wait or self._polled == previous):
            from threading import Thread

            loader = Thread(target=self._load, args=[read, self._polled], daemon=True)
            loader.start()
            self._loader = loader
            if wait:
                loader.join()
                yield from self._take_outcome()

    def _load(self, read: Callable[[], T], version: Stamp) -> None:
        try:
            self._outcome = version, read()
        except InputError as error:
            self._outcome = version, error.with_traceback(None)

    def _take_outcome(self) -> Iterator[str]:
        """Only now has a version been tried: a fork does not take the loader along."""
        outcome, self._outcome = self._outcome, None
        if not outcome:
            return
        self._tried, result = outcome
        if not isinstance(result, InputError):
            self.content, self._failing = result, False
        elif not self._failing:
            self._failing = True
            yield f"{result}; still using the version read earlier"
