"""Adds to each row what a table in memory has for its key."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from fastpath.arrow cimport ArrowData, load
from fastpath.buffer cimport Buffer, release, space
from fastpath.column cimport Column, Columns, clear, seal
from fastpath.kernel cimport FILTERED, USED, Batch, Kernel, Table, count
from fastpath.state.heap cimport UNIT, Heap, block, release_heap, take_block
from fastpath.state.index cimport Index, Packed, fetch_block, fetch_slot, occupy, probe, release_index, resize_index
from fastpath.state.packing cimport Packer
from fastpath.state.pages cimport in_huge_pages
from fastpath.state.ranks cimport rank_of
from fastpath.steps.picks cimport emit_picked, gather_far

cdef size_t CACHED_KEYS = 8192, CHUNK_ROWS = 2048


@cython.final
cdef class Catalog:
    """A record batch of the fields `keys`, none of them null, and then `values`. It never changes."""

    cdef readonly list keys, values
    cdef readonly bint unique
    cdef Columns columns  # The values, and after them a null row, which stands for no match.
    cdef uint32_t rows
    cdef Buffer following  # For each row, the next with its key.
    cdef Heap heap  # A block has the first row with a key, and from its second unit on, the key.
    cdef Index index
    cdef Buffer direct  # In place of those two, for integers that lie close together: the first row of each.
    cdef uint64_t least
    cdef bint has_nulls
    cdef object data  # To make it again on another host.

    def __cinit__(self, keys, values, data):
        cdef ArrowData arrow = ArrowData(data)
        cdef Column* loaded
        cdef size_t index
        self.keys, self.values, self.rows, self.unique = list(keys), list(values), len(data), True
        self.data = data
        self.columns = Columns([field.type for field in values])
        for index in range(self.columns.count):
            loaded = &self.columns.at[index]
            load(loaded, arrow.array.children[len(keys) + index], arrow.array.offset, self.rows)
            self.has_nulls |= memchr(loaded.valid, 0, self.rows) != NULL
            seal(loaded, self.rows + 1)
            in_huge_pages(loaded.values, loaded.capacity * loaded.width)
        space(&self.following, 4 * (self.rows + 1))
        if not (len(keys) == 1 and keys[0].type.kind in ("int", "uint") and self.index_integers(arrow)):
            self.index_keys(arrow)

    def __reduce__(self):
        return Catalog, (self.keys, self.values, self.data)

    def __dealloc__(self):
        release(&self.following)
        release(&self.direct)
        release_heap(&self.heap)
        release_index(&self.index)

    cdef int index_integers(self, ArrowData arrow) except -1:
        """Returns whether they lie close enough."""
        cdef Columns keys = Columns([self.keys[0].type])
        cdef uint64_t place, most = 0
        cdef size_t row
        load(keys.at, arrow.array.children[0], arrow.array.offset, self.rows)
        self.least = UINT64_MAX
        for row in range(self.rows):
            self.least, most = min(self.least, rank_of(keys.at, row)), max(most, rank_of(keys.at, row))
        if self.rows == 0 or most - self.least > min(8 * <size_t>self.rows + 65536, <size_t>1 << 28):
            return False
        cdef uint32_t* direct = <uint32_t*>space(&self.direct, 4 * (most - self.least + 2))
        self.direct.size = 4 * (most - self.least + 1)
        for place in range(most - self.least + 2):
            direct[place] = self.rows
        for row in range(self.rows, 0, -1):
            place = rank_of(keys.at, row - 1) - self.least
            self.unique &= direct[place] == self.rows
            (<uint32_t*>self.following.data)[row - 1], direct[place] = direct[place], row - 1
        return True

    cdef int index_keys(self, ArrowData arrow) except -1:
        """From the last row back, so that the rows of a key are linked in order."""
        cdef Columns chunk = Columns([field.type for field in self.keys])
        cdef Packer packer = Packer(chunk.types, True)
        cdef const Packed* keys
        cdef size_t index, row, first, end = self.rows
        resize_index(&self.index, <size_t>2 << (<object>self.rows).bit_length())
        while end:
            first = end - min(end, CHUNK_ROWS)
            for index in range(chunk.count):
                clear(&chunk.at[index])
                load(&chunk.at[index], arrow.array.children[index], arrow.array.offset + first, end - first)
            keys = packer.pack(chunk.at, end - first)
            for row in range(end - first, 0, -1):
                fetch_slot(&self.index, keys[row - min(row, <size_t>16)].hash)
                self.add(keys[row - 1], first + row - 1)
            end = first
        return 0

    cdef inline int add(self, Packed key, uint32_t row) except -1:
        cdef uint64_t* slot = probe(&self.index, self.heap.base + UNIT, key)
        cdef uint32_t number = <uint32_t>slot[0]
        (<uint32_t*>self.following.data)[row] = (<uint32_t*>block(&self.heap, number))[0] if number else self.rows
        if number:
            self.unique = False
        else:
            number = take_block(&self.heap, UNIT + key.size)
            memcpy(block(&self.heap, number + 1), key.at, key.size)
            occupy(&self.index, slot, key.hash, number)
        (<uint32_t*>block(&self.heap, number))[0] = row
        return 0

    cdef void find_integers(self, Column keys, size_t rows, uint32_t* found) noexcept nogil:
        cdef const uint32_t* direct = <const uint32_t*>self.direct.data
        cdef uint64_t least = self.least, beyond = self.direct.size // 4
        cdef size_t row
        for row in range(rows):
            found[row] = direct[min(rank_of(&keys, row) - least, beyond) if keys.valid[row] else beyond]

    cdef void find(self, const Packed* keys, size_t rows, uint32_t* found) noexcept nogil:
        cdef Index index = self.index
        cdef Heap* heap = &self.heap
        cdef size_t row, number, ahead = rows if index.count > CACHED_KEYS else 0
        for row in range(rows):
            if row + 32 < ahead:
                fetch_slot(&index, keys[row + 32].hash)
                fetch_block(&index, heap.base, keys[row + 16].hash)
            number = <uint32_t>probe(&index, heap.base + UNIT, keys[row])[0]
            found[row] = (<uint32_t*>block(heap, number))[0] if number else self.rows


@cython.final
cdef class Enrich(Kernel):
    """Gives a row for each match. A row with none gets nulls or, if the look-up is `inner`, goes."""

    cdef Catalog catalog
    cdef Packer packer
    cdef bint inner, adds
    cdef Buffer found, parents, matches

    def __init__(self, Catalog catalog not None, bint inner):
        self.catalog, self.inner, self.adds = catalog, inner, catalog.unique and not inner
        super().__init__(Table("adds" if self.adds else "derives"))
        for field in catalog.keys:
            self.table.reads(field.name, field.type)
        for field in catalog.values:
            self.table.column(field.name, field.type, field.doc)
        self.packer = Packer([field.type for field in catalog.keys], True)

    def __dealloc__(self):
        release(&self.found)
        release(&self.parents)
        release(&self.matches)

    cdef int process(self, Batch* batch) except -1 nogil:
        cdef uint32_t* found = <uint32_t*>space(&self.found, 4 * batch.rows)
        if (self.adds or batch.next == 0) and self.catalog.direct.size:
            self.catalog.find_integers(batch.columns[0], batch.rows, found)
        elif self.adds or batch.next == 0:
            self.catalog.find(self.packer.pack(batch.columns, batch.rows), batch.rows, found)
        if not self.adds:
            self.pair(batch, found)
            found = <uint32_t*>self.matches.data
        cdef Column* outputs = batch.columns + self.packer.like.count
        cdef size_t index
        cdef bint has_nulls = self.catalog.has_nulls
        for index in range(batch.emitted):
            has_nulls |= found[index] == self.catalog.rows
        for index in range(self.catalog.columns.count):
            if outputs[index].valid:
                clear(&outputs[index])
                gather_far(&outputs[index], &self.catalog.columns.at[index], found, batch.emitted, has_nulls)
        return 0

    cdef int pair(self, Batch* batch, const uint32_t* found) except -1 nogil:
        cdef const uint32_t* following = <const uint32_t*>self.catalog.following.data
        cdef uint32_t match, row = batch.next, none = self.catalog.rows
        cdef size_t missed = 0, pairs = 0, room = batch.limit + none * (not self.catalog.unique)
        cdef uint32_t* parents = <uint32_t*>space(&self.parents, 4 * room)
        cdef uint32_t* matches = <uint32_t*>space(&self.matches, 4 * room)
        while row < batch.rows and pairs < batch.limit:
            match = found[row]
            parents[pairs], matches[pairs] = row, match
            missed += self.inner & (match == none)
            pairs += not (self.inner & (match == none))
            while not self.catalog.unique and match != none and following[match] != none:
                match = following[match]
                parents[pairs], matches[pairs] = row, match
                pairs += 1
            row += 1
        count(batch, USED, row - batch.next - missed)
        count(batch, FILTERED, missed)
        batch.next = row
        return emit_picked(batch, parents, pairs)
