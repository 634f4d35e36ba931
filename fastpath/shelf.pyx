"""Where operators put the rows that they hold back."""

cimport cython

from fastpath.buffer cimport grow
from fastpath.column cimport blank, clear, extend, footprint, gather, has_offsets
from fastpath.state.pages cimport in_huge_pages
from fastpath.state.snapshot cimport Snapshot

from fastpath.errors import FastpathError

# Past the first many rows, room is made for the second. It takes memory only once it is used, and saves copying.
cdef size_t SMALL = 1 << 17, LARGE = 1 << 23
cdef size_t CHEAP_WASTE = 1 << 18  # Rows. The more it puts up with, the less often it copies the rest.


@cython.final
cdef class Shelf:
    """A type of None stands for a column that is not kept. With a `null_row`, picking row 0 gives nulls."""

    def __cinit__(self, types, bint null_row=True):
        self.first = null_row
        self.columns = Columns(types)
        self.spare = Columns(self.columns.types)
        self.keep(NULL, 0)

    def persist(self, Snapshot s not None):
        cdef size_t index
        s.expect_types("columns of", self.columns.types)
        s.size(&self.rows)
        for index in range(self.columns.count):
            if self.columns.at[index].valid:
                persist_column(s, &self.columns.at[index], self.rows)

    cdef int add(self, const Column* columns, const uint32_t* picks, size_t count) except -1 nogil:
        cdef size_t index
        for index in range(self.columns.count):
            if self.columns.at[index].valid and picks:
                copy_rows(&self.columns.at[index], &columns[index], picks, count)
            elif self.columns.at[index].valid:
                extend(&self.columns.at[index], &columns[index], 0, count)
        self.rows += count
        return 0

    cdef int expect(self, size_t count) except -1 nogil:
        cdef Column* column
        cdef size_t index
        for index in range(self.columns.count if self.rows + count > SMALL else 0):
            column = &self.columns.at[index]
            if column.valid and column.rows + count > column.capacity:
                reserve(column, max(column.rows + count, LARGE))
                grow(&column.bytes, min(column.bytes.size * (LARGE // SMALL), <size_t>1 << 30))
                in_huge_pages(column.valid, column.capacity)
                in_huge_pages(column.values, column.capacity * column.width)
                if column.bytes.data:
                    in_huge_pages(column.bytes.data, column.bytes.capacity)
        return 0

    cdef bint is_wasteful(self, size_t needed) noexcept nogil:
        return needed == 0 or self.rows - needed > min(8 * needed, needed + CHEAP_WASTE)

    cdef int keep(self, const uint32_t* picks, size_t count) except -1 nogil:
        cdef size_t index
        self.columns.at, self.spare.at = self.spare.at, self.columns.at
        for index in range(self.columns.count):
            if self.columns.at[index].valid:
                clear(&self.columns.at[index])
                blank(&self.columns.at[index], self.first)
        self.rows = self.first
        return self.add(self.spare.at, picks, count)

    cdef size_t size(self) noexcept nogil:
        cdef size_t index, size = 0
        for index in range(self.columns.count):
            size += footprint(&self.columns.at[index])
        return size


cdef int persist_column(Snapshot s, Column* column, size_t rows) except -1:
    cdef size_t index
    reserve(column, rows)
    column.rows = rows
    s.raw(column.valid, rows)
    s.raw(column.values, (rows + has_offsets(column)) * column.width)
    s.buffer(&column.bytes)
    s.size(&column.items)
    for index in range(column.child_count):
        persist_column(s, &column.children[index], column.items if has_offsets(column) else rows)
    return 0


cdef int copy_rows(Column* column, const Column* source, const uint32_t* picks, size_t count) except -1 nogil:
    """`gather`, but faster if the picks turn out to be a run."""
    cdef uint32_t index, strays = count == 0 or picks[count - 1] - picks[0] != count - 1
    if not strays:
        for index in range(<uint32_t>count):
            strays |= (picks[index] - index) ^ picks[0]
    return gather(column, source, picks, count) if strays else extend(column, source, picks[0], count)


cdef int refuse_beyond_cap(size_t size, size_t most, str holder, str advice) except -1 nogil:
    if size > most:
        with gil:
            raise FastpathError(f"{holder} holds more than its cap of {most:,} bytes: {advice}, or raise max_bytes")
    return 0
