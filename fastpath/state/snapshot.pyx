"""Saving and loading the state of kernels. docs/kernels.md has an example, and snapshot.pxd the calls for memory.

A kernel's `persist` gives it both `save` and `load`. A `KeyedTable` has its own, if its values have no pointers.

- `save` is called once every batch and hook has run to its end, and never after `on_end` has begun.
- `load` is called after `open` and before any row. The kernel must then give the rows and counts that the original
  would have. Hashes differ from run to run: keep none, and let no order depend on one. The loop saves counters and
  `notes`.
- `saves` is true for a kernel that has `persist` or its own `save`, or is not stateful. Set it on a stateful one that
  keeps nothing. One that is not stateful and still remembers needs `persist` too.
- A state of the wrong size or shape raises `StateError`. Whoever stores the bytes checksums them against damage.
- tests/saving/states has our kernels' earlier states, and the tests load each.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from fastpath.buffer cimport grow, release
from fastpath.intrinsics cimport load32, store64
from fastpath.state.heap cimport EXACT_UNITS, UNIT, block, enlarge, release_heap, size_class
from fastpath.state.index cimport index_bytes, release_index, resize_index
from fastpath.state.pages cimport in_huge_pages

from fastpath.errors import StateError

cdef extern from "Python.h":
    int _PyBytes_Resize(PyObject** data, Py_ssize_t size) except -1

cdef uint32_t FORMAT = 1  # Of what this module and the containers write. Each kernel has a version as well.
cdef size_t CLASSES = EXACT_UNITS + 32


def save(persist):
    """The bytes of what `persist` describes to the snapshot that it is given."""
    cdef Snapshot snapshot = Snapshot(PyBytes_FromStringAndSize(NULL, 4096), False)
    cdef size_t size = 0
    snapshot.size(&size)
    snapshot.u32(&FORMAT)
    persist(snapshot)
    _PyBytes_Resize(&snapshot.data, snapshot.at)
    store64(start_of(snapshot), snapshot.at)
    return <bytes>snapshot.data


def load(persist, bytes state not None):
    cdef Snapshot snapshot = Snapshot(state, True)
    cdef size_t size
    cdef uint32_t format
    snapshot.size(&size)
    snapshot.check(size == <size_t>len(state))
    snapshot.u32(&format)
    refuse_later(snapshot, format, FORMAT)
    persist(snapshot)
    snapshot.check(snapshot.at == size)


@cython.final
cdef class Snapshot:
    def __cinit__(self, bytes data not None, bint loading):
        Py_INCREF(data)
        self.data, self.loading, self.subject = <PyObject*>data, loading, "a step"

    def __dealloc__(self):
        Py_XDECREF(self.data)

    def begin(self, str subject, uint32_t version):
        """Comes first. Returns the version to follow, which in loading may be an earlier one."""
        cdef uint32_t stored = version
        if (other := self.text(subject)) != subject:
            raise StateError(f"the saved state is that of {other}, and not of {subject}")
        self.subject = subject
        self.u32(&stored)
        refuse_later(self, stored, version)
        return stored

    def expect(self, str what, value):
        """Refuse a state that was saved with another value, as `str` gives it, of something that it depends on."""
        if (other := self.text(str(value))) != str(value):
            raise StateError(f"the state of {self.subject} was saved with {what} {other}, and now that is {value}")

    def expect_types(self, str what, types):
        self.expect(what, f"({', '.join(map(spell, types))})")

    def blob(self, bytes data not None):
        """This and the next three return what they are given or, in loading, what was saved."""
        cdef size_t size = len(data)
        self.size(&size)
        cdef uint8_t* at = advance(self, size)
        if self.loading:
            return at[:size]
        memcpy(at, <const char*>data, size)
        return data

    def text(self, str text not None):
        return self.blob(text.encode()).decode(errors="replace")

    def json(self, value):
        import json

        text = self.text("" if self.loading else json.dumps(value))
        return json.loads(text) if self.loading else value

    def pickled(self, value, str what):
        """Only for the user's own objects: loading them can run any code."""
        import pickle

        data = self.blob(b"") if self.loading else None
        try:
            if self.loading:
                return pickle.loads(data)
            data = pickle.dumps(value, 5)
        except Exception as error:
            failed = "unpickled" if self.loading else "pickled"
            raise StateError(f"{what} cannot be {failed}: {type(error).__name__}: {error}") from error
        self.blob(data)
        return value

    cdef int i64(self, int64_t* number) except -1:
        return exchange(self, number, 8)

    cdef int u64(self, uint64_t* number) except -1:
        return exchange(self, number, 8)

    cdef int u32(self, uint32_t* number) except -1:
        return exchange(self, number, 4)

    cdef int size(self, size_t* number) except -1:
        return exchange(self, number, 8)

    cdef int flag(self, bint* flag) except -1:
        return exchange(self, flag, 4)

    cdef Image raw(self, void* at, size_t size) except *:
        exchange(self, at, size)
        return Image(self.at - size - <size_t>at)

    cdef Image buffer(self, Buffer* buffer) except *:
        cdef uint32_t size = buffer.size, capacity = buffer.capacity
        self.u32(&capacity)
        if capacity:
            self.u32(&size)
        if self.loading:
            release(buffer)
        if self.loading and capacity:
            self.check(size <= min(capacity, left(self)))
            grow(buffer, capacity)
            buffer.size = size
        return self.raw(buffer.data, buffer.size)

    cdef Image heap(self, Heap* heap, size_t kept=4) except *:
        cdef size_t kind, size, number, top = heap.top
        self.size(&top)
        if self.loading:
            self.check(top <= left(self) // UNIT)
            release_heap(heap)
            if top:
                enlarge(heap, top)
            heap.top = top
        if not top:
            return Image(0)
        self.size(&heap.used)
        self.raw(heap.spare, sizeof(heap.spare))
        cdef Image image = self.raw(block(heap, 1), UNIT * top)
        for kind in range(0 if self.loading else CLASSES):
            size = UNIT * (kind if kind <= EXACT_UNITS else <size_t>EXACT_UNITS << (kind - EXACT_UNITS))
            number = heap.spare[kind]
            while number:
                self.omit(image, <uint8_t*>block(heap, number) + kept, size - kept)
                number = load32(<uint8_t*>block(heap, number))
        return image

    cdef void* copy_of(self, Image image, void* at) noexcept:
        return at if self.loading else start_of(self) + (<size_t>at + image.shift)

    cdef void omit(self, Image image, void* at, size_t size) noexcept:
        if size:
            memset(self.copy_of(image, at), 0, size)

    cdef void omit_slack(self, Image image, void* at, size_t used, size_t taken) noexcept:
        cdef size_t units = (taken + UNIT - 1) // UNIT
        size_class(&units)
        self.omit(image, <uint8_t*>at + used, UNIT * units - used)

    cdef int owned(self, Image image, Buffer* buffer) except -1:
        self.omit(image, buffer, sizeof(Buffer))
        self.buffer(buffer)
        return 0

    cdef Py_ssize_t index(self, Index* index) except -1:
        cdef size_t slots = index_bytes(index) // sizeof(uint64_t)
        cdef uint32_t count = index.count
        self.size(&slots)
        self.u32(&count)
        if self.loading:
            self.check(slots & (slots - 1) == 0 and (count < slots or count == 0))
            release_index(index)
            if slots:
                resize_index(index, slots)
        return count

    cdef uint32_t member(self, const Index* index, size_t* place) except 0:
        cdef uint32_t number = 0
        while not (self.loading or number):
            number = <uint32_t>index.slots[place[0]]
            place[0] += 1
        self.u32(&number)
        self.check(number != 0)
        return number

    cdef int check(self, bint holds) except -1:
        if not holds:
            raise StateError(f"the saved state of {self.subject} is damaged: it has the wrong size or shape")
        return 0


cdef inline uint8_t* start_of(Snapshot snapshot) noexcept:
    return <uint8_t*>PyBytes_AS_STRING(<object>snapshot.data)


cdef inline size_t left(Snapshot snapshot) noexcept:
    return PyBytes_GET_SIZE(<object>snapshot.data) - snapshot.at


cdef inline uint8_t* advance(Snapshot snapshot, size_t size) except NULL:
    """Where the next bytes are, or are to go."""
    cdef size_t room
    if size > left(snapshot):
        snapshot.check(not snapshot.loading)
        room = snapshot.at + size + (snapshot.at + size) // 2  # What stays untouched takes no memory.
        _PyBytes_Resize(&snapshot.data, room)
        in_huge_pages(start_of(snapshot), room)
    snapshot.at += size
    return start_of(snapshot) + snapshot.at - size


cdef inline int exchange(Snapshot snapshot, void* at, size_t size) except -1:
    cdef uint8_t* stored = advance(snapshot, size)
    if size and snapshot.loading:
        memcpy(at, stored, size)
    elif size:
        memcpy(stored, at, size)
    return 0


cdef int refuse_later(Snapshot snapshot, uint32_t version, uint32_t latest) except -1:
    if not 1 <= version <= latest:
        raise StateError(
            f"the saved state of {snapshot.subject} has version {version}, and this release knows only those up to "
            f"{latest}: use the release that saved it, or a later one"
        )
    return 0


def spell(column_type):
    """All that decides how its values are laid out."""
    if column_type is None:
        return "unused"
    if column_type.fields:
        return f"{column_type.kind}({', '.join([spell(field.type) for field in column_type.fields])})"
    return f"{column_type.kind}{8 * column_type.width}" if column_type.kind.endswith("int") else column_type.kind
