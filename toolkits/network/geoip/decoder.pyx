"""Finds values by path in a record. Layout: the MaxMind DB specification 2.0, "Output Data Section"."""

cimport cython
from libc.stdint cimport INT64_MAX
from libc.string cimport memcmp, memset

from fastpath.buffer cimport append, release, space
from fastpath.cursor cimport Cursor, be32_at, cursor, skip, u8
from fastpath.intrinsics cimport prefetch, rarely

from fastpath.errors import InputError

cdef int64_t MOST_VALUES = 1 << 16  # Read in one record. Pointers let a small file describe a vast one.
cdef uint32_t[5] POINTER_BASES = [0, 0, 2048, 526336, 0]
cdef uint32_t[4] SIZE_BASES = [0, 29, 285, 65821]
# By type, a bit for each size that it may have. The top bit stands for all the larger ones.
cdef uint32_t[16] SIZES = [0, 0, ~0U, 1 << 8, ~0U, 7, 31, ~0U, 31, 0x1FF, 0x1FFFF, ~0U, 0, 0, 3, 1 << 4]


cdef int damaged(const Section* section, const char* cause) except -1 with gil:
    raise InputError(f"{<object>section.file_name}: the database is damaged: {cause.decode()}")


@cython.final
cdef class Paths:
    """Dotted paths, such as `subdivisions.0.iso_code`, that are all followed in one pass over a record."""

    def __cinit__(self, paths):
        cdef Step step
        cdef Step* parent
        split = [tuple(path.split(".")) for path in paths]
        starts = {keys[:length] for keys in split for length in range(1, len(keys) + 1)}
        ordered = [(), *sorted(sorted(starts), key=len)]  # Puts each step's children side by side.
        self.places = {keys: place for place, keys in enumerate(ordered)}
        self.keys = [keys[-1].encode(errors="surrogateescape") if keys else b"" for keys in ordered]
        for place, key in enumerate(self.keys):
            is_index = len(key) < 10 and key.removeprefix(b"-").isdigit()
            step = Step(key, len(key), int(key) if is_index else INT64_MAX, 0, 0)
            append(&self.steps, &step, sizeof(step))
            if place:
                parent = <Step*>self.steps.data + <size_t>self.places[ordered[place][:-1]]
                parent.first_child = parent.first_child or place
                parent.child_count += 1
        self.found = <Value*>space(&self.values, len(ordered) * sizeof(Value))
        self.values.size = len(ordered) * sizeof(Value)

    def __dealloc__(self):
        release(&self.steps)
        release(&self.values)

    cdef Py_ssize_t place(self, str path) except -1:
        return self.places[tuple(path.split("."))]

    cdef int warm(self, const Section* section, size_t offset) except -1 nogil:
        """Prefetch a record's first member. In City files it is the city, the one pointer to cold memory."""
        cdef Cursor c = cursor_at(section, offset)
        cdef Value value
        self.section, self.fuel = section, MOST_VALUES
        read(self, &c, &value)
        if value.type == MAP and value.size:
            pass_over(self, &c)
            read(self, &c, &value)
        if value.type == POINTER:
            prefetch(section.at + value.size)
            prefetch(section.at + value.size + 64)
        return 0

    cdef int64_t find(self, const Section* section, size_t offset) except -1 nogil:
        """Fill `found` from the record at an offset. Returns how many values had to be read."""
        cdef Cursor c
        cdef size_t place
        memset(self.found, 0, self.values.size)
        self.section, self.fuel = section, MOST_VALUES
        visit(self, 0, offset)
        for place in range(self.values.size // sizeof(Value)):
            if self.found[place].type == POINTER:
                follow(self, &c, &self.found[place])
        return MOST_VALUES - self.fuel


cdef inline Cursor cursor_at(const Section* section, size_t offset) noexcept nogil:
    offset = min(offset, section.size)
    return cursor(section.at + offset, section.size - offset)


cdef inline uint64_t short_number(Cursor* c, size_t size) noexcept nogil:
    return be32_at(c.at - size) >> (32 - 8 * size) if skip(c, size) else 0


cdef inline int read(Paths paths, Cursor* c, Value* value) except -1 nogil:
    """Move past a scalar or a pointer, or to the first member of a map or array."""
    cdef uint32_t control = u8(c)
    cdef uint32_t extra, type = control >> 5, size = control & 31
    cdef bint sound = True
    if type == POINTER:
        extra = (size >> 3) + 1
        size = (<uint64_t>(size & 7) << 8 * extra | short_number(c, extra)) + POINTER_BASES[extra]
    else:
        if type == 0:
            type = 7 + u8(c)
            sound = MAP < type <= FLOAT
        if rarely(size >= 29):
            size = SIZE_BASES[size - 28] + short_number(c, size - 28)
        sound = sound and SIZES[type] >> min(size, 31U) & 1
        value.at = c.at
        if type != MAP and type != ARRAY and type != BOOLEAN:
            skip(c, size)
    value.type, value.size = type, size
    paths.fuel -= 1
    if rarely(c.overrun):
        return damaged(paths.section, "a value lies outside its section")
    if rarely(not sound):
        return damaged(paths.section, "a value has an impossible type or size")
    if rarely(paths.fuel < 0):
        return damaged(paths.section, "a record has too many values")
    return 0


cdef inline int follow(Paths paths, Cursor* c, Value* value) except -1 nogil:
    """Replace a pointer with what it points to, and move the cursor there."""
    c[0] = cursor_at(paths.section, value.size)
    read(paths, c, value)
    return damaged(paths.section, "a pointer leads to a pointer") if rarely(value.type == POINTER) else 0


cdef inline int pass_over(Paths paths, Cursor* c) except -1 nogil:
    """Move past a whole value. This neither recurses nor follows pointers, so nesting cannot hurt."""
    cdef Value value
    cdef size_t pending = 1
    while pending:
        read(paths, c, &value)
        pending += (2 * value.size if value.type == MAP else value.size if value.type == ARRAY else 0)
        pending -= 1
    return 0


cdef inline int read_key(Paths paths, Cursor* c, Value* key) except -1 nogil:
    cdef Cursor elsewhere
    read(paths, c, key)
    if key.type == POINTER:
        follow(paths, &elsewhere, key)
    return damaged(paths.section, "a key is not text") if rarely(key.type != STRING) else 0


cdef int visit(Paths paths, size_t place, size_t offset) except -1 nogil:
    """Note the value at an offset as that of a step, and take the steps that go on from it."""
    cdef Cursor c = cursor_at(paths.section, offset)
    cdef const Step* steps = <const Step*>paths.steps.data
    cdef size_t child, first = steps[place].first_child, missing = steps[place].child_count
    cdef size_t last = first + missing
    cdef Value* value = &paths.found[place]
    cdef Value key
    cdef int64_t member
    cdef bint matches
    read(paths, &c, value)
    if value.type == POINTER and missing:
        follow(paths, &c, value)
    elif value.type == POINTER:  # `find` follows these last, so that their cache misses overlap.
        prefetch(paths.section.at + value.size)
    if not missing or (value.type != MAP and value.type != ARRAY):
        return 0
    for member in range(value.size):
        if value.type == MAP:
            read_key(paths, &c, &key)
        for child in range(first, last):
            if value.type == MAP:
                matches = key.size == steps[child].key_size and not memcmp(key.at, steps[child].key, key.size)
            else:
                matches = steps[child].index == member or steps[child].index == member - value.size
            if matches:
                visit(paths, child, c.at - paths.section.at)
                missing -= 1
                if not missing:
                    return 0
        pass_over(paths, &c)
    return 0
