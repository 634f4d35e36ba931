"""Lays out rows as text, for every line format.

Rows are written a column at a time, each row into its own roomy slot, and then closed up. So each loop
has one kind of value, and no row waits for the length of the one before it.
"""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memchr, memcpy, memset

from fastpath.buffer cimport PADDING, copy_padded, release, space
from fastpath.column cimport LIST_KIND, STRUCT_KIND, TEXT_KIND, get_int, get_uint, has_offsets, offsets, span
from fastpath.cursor cimport Cursor, cursor
from fastpath.intrinsics cimport (
    Lanes, count_ones, lane_bits, load_lanes, outside, rarely, store32, store64, store_lanes, swap32,
)
from fastpath.text cimport (
    LONGEST_SCALAR, Names, write_address, write_code, write_float, write_hex, write_int, write_mac, write_seconds,
    write_time, write_uint,
)
from fastpath.writers.escapes cimport (
    MOST_EXPANSION, first_odd_in_json, write_csv_text, write_json_text, write_screen_text,
)


cdef enum Action:
    UINT, UINT16, ADDRESS, CODE, TIME, BOOL, INT, FLOAT, FINITE_FLOAT, DURATION, MAC, BYTES
    JSON_TEXT, JSON_TEXT_IN_CSV, CSV_TEXT, GUARDED_CSV_TEXT, LINE_TEXT, RAW, PREFIXED, SCREEN_TEXT, NESTED

cdef dict ACTIONS = {
    "uint": UINT, "address": ADDRESS, "code": CODE, "time": TIME, "bool": BOOL, "int": INT, "float": FLOAT,
    "finite_float": FINITE_FLOAT, "duration": DURATION, "mac": MAC, "bytes": BYTES, "json_text": JSON_TEXT,
    "json_text_in_csv": JSON_TEXT_IN_CSV, "csv_text": CSV_TEXT, "guarded_csv_text": GUARDED_CSV_TEXT,
    "line_text": LINE_TEXT, "raw": RAW, "prefixed": PREFIXED, "screen_text": SCREEN_TEXT, "nested": NESTED,
}

cdef enum:
    CHUNK = 128  # Rows whose slots fit the first-level cache.
    MOST_SLOT_BYTES = 4 << 20
    WIDEST = 40  # A longer cell pushes the rest of its own line along, and no other.
    GAP = 2


cdef struct Chunk:
    size_t first, count
    Word owed  # A closing mark that every row lacks, since it can share a store with what follows.
    uint8_t* at[CHUNK]  # How far each row has got.


cdef Word word(str text):
    return Word(int.from_bytes(text.encode(), "little"), len(text))


cdef uint8_t* keep(Program program, data) except NULL:
    cdef bytearray padded = bytearray(data) + bytes(PADDING)
    program.owned.append(padded)
    return padded


cdef inline uint8_t* write_word(uint8_t* out, Word text) noexcept nogil:
    store64(out, text.text)
    return out + text.size


@cython.final
cdef class Program:
    """An aligned layout keeps its columns' widths in `widths`, and raises them when it has to."""

    def __cinit__(self, layout, bytearray widths=None):
        cdef Cell* cell
        self.owned = [widths]
        self.cell_count = len(layout.cells)
        self.cells = <Cell*>keep(self, self.cell_count * sizeof(Cell))
        self.end, self.null = word(layout.end + layout.separator), word(layout.null + layout.separator)
        self.separator_size = len(layout.separator)
        if layout.aligned:
            self.widths = widths
        for index, given in enumerate(layout.cells):
            cell = &self.cells[<size_t>index]
            before = (given.before + given.opening).encode()
            cell.before, cell.before_size, cell.opening_size = keep(self, before), len(before), len(given.opening)
            cell.action, cell.null, cell.closing = ACTIONS[given.action], word(given.null), word(given.closing)
            self.fixed_size += cell.before_size + LONGEST_SCALAR + 16
            if given.inner:
                self.owned.append(Program(given.inner))
                cell.inner = <void*>self.owned[-1]

    def __dealloc__(self):
        release(&self.slots)
        release(&self.laid_out.bytes)
        release(&self.ends)
        release(&self.list_ends)

    cdef int write(
        self, const Column* columns, const uint8_t* valid, size_t rows, Buffer* out, Buffer* ends
    ) except -1 nogil:
        cdef Chunk chunk
        cdef Column column
        cdef size_t index, stride
        cdef uint32_t* row_ends = <uint32_t*>space(ends, 4 * (rows + 1)) if ends else NULL
        if row_ends:
            row_ends[0] = out.size
        for index in range(self.cell_count):
            if self.cells[index].inner:
                write_inner(<Program>self.cells[index].inner, &columns[index], rows)
        chunk.first = 0
        while chunk.first < rows:
            stride = start_chunk(self, columns, &chunk, min(rows - chunk.first, <size_t>CHUNK))
            for index in range(self.cell_count):
                column = rows_from(&self.cells[index], &columns[index], chunk.first)
                if self.widths and index + 1 < self.cell_count:
                    write_aligned(self, &self.cells[index], &column, &chunk, &self.widths[index])
                else:
                    write_column(self, &self.cells[index], &column, &chunk)
            close_up(self, &chunk, stride, valid, out, row_ends)
            chunk.first += chunk.count
        return 0


cdef int write_inner(Program inner, const Column* column, size_t rows) except -1 nogil:
    """Turn a column of lists or structs into one of text, `inner.laid_out`."""
    cdef Column* text = &inner.laid_out
    cdef const Column* items = column if column.kind == STRUCT_KIND else <const Column*>column.children
    text.bytes.size = 0
    space(&text.bytes, 0)
    if items.kind == STRUCT_KIND:
        inner.write(items.children, items.valid, items.rows, &text.bytes, &inner.ends)
    else:
        inner.write(items, NULL, items.rows, &text.bytes, &inner.ends)
    text.kind, text.width, text.valid, text.values = TEXT_KIND, 4, column.valid, inner.ends.data
    if column.kind != LIST_KIND:
        return 0
    cdef const uint32_t* item_ends = offsets(text)
    cdef const uint32_t* last_items = offsets(column)
    cdef uint32_t* ends = <uint32_t*>space(&inner.list_ends, 4 * (rows + 1))
    cdef size_t row
    text.values = <uint8_t*>ends
    for row in range(rows + 1):
        ends[row] = item_ends[last_items[row]]
    return 0


cdef inline Column rows_from(const Cell* cell, const Column* column, size_t first) noexcept nogil:
    """What the cell shows, with the row `first` as its row 0."""
    cdef Column rest = (<Program>cell.inner).laid_out if cell.inner else column[0]
    rest.valid += first
    rest.values += first * rest.width
    return rest


cdef Py_ssize_t start_chunk(Program program, const Column* columns, Chunk* chunk, size_t count) except -1 nogil:
    """Give rows their slots, and return how far apart those are. Very long rows go fewer at a time."""
    cdef size_t index, row, stride = program.fixed_size + PADDING
    cdef Column column
    cdef uint32_t longest  # Or rather, the lengths' bits together, which is less than twice that.
    for index in range(program.cell_count):
        column, longest = rows_from(&program.cells[index], &columns[index], chunk.first), 0
        for row in range(count if has_offsets(&column) else 0):
            longest |= offsets(&column)[row + 1] - offsets(&column)[row]
        stride += <size_t>longest * (1 if program.cells[index].inner else MOST_EXPANSION)
    stride = (stride + 127) // 128 * 128 + 64  # An odd number of lines, so that slots spread over the cache.
    chunk.owed = Word(0, 0)
    chunk.count = max(<size_t>1, min(count, MOST_SLOT_BYTES // stride))
    cdef uint8_t* slots = space(&program.slots, chunk.count * stride)
    for row in range(chunk.count):
        chunk.at[row] = slots + row * stride
    return stride


cdef int close_up(
    Program program, const Chunk* chunk, size_t stride, const uint8_t* valid, Buffer* out, uint32_t* ends
) except -1 nogil:
    cdef uint8_t* end = space(out, chunk.count * stride)
    cdef const uint8_t* start = out.data
    cdef const uint8_t* slot = program.slots.data
    cdef Word tail = Word(chunk.owed.text | program.end.text << 8 * chunk.owed.size, chunk.owed.size + program.end.size)
    cdef size_t index, size
    for index in range(chunk.count):
        if valid == NULL or valid[chunk.first + index]:
            size = chunk.at[index] - slot
            end = write_word(<uint8_t*>memcpy(end, slot, size) + size, tail)
        else:
            end = write_word(end, program.null)
        if ends:
            ends[chunk.first + index + 1] = end - start
        slot += stride
    out.size = end - start
    return 0


cdef int write_aligned(
    Program program, const Cell* cell, const Column* column, Chunk* chunk, uint8_t* width
) except -1 nogil:
    cdef Chunk before = chunk[0]
    cdef size_t[CHUNK] shown
    cdef size_t index, widest = width[0]
    write_column(program, cell, column, chunk)
    for index in range(chunk.count):
        shown[index] = min(<size_t>(chunk.at[index] - before.at[index]), <size_t>WIDEST)
        if cell.action >= SCREEN_TEXT:
            shown[index] = characters(before.at[index], chunk.at[index] - before.at[index])
        widest = max(widest, shown[index])
    width[0] = widest
    for index in range(chunk.count):
        memset(chunk.at[index], c" ", 48)
        chunk.at[index] += widest - shown[index] + GAP
    return 0


cdef inline size_t characters(const uint8_t* utf8, size_t size) noexcept nogil:
    """Up to WIDEST. Each has one byte that is not a continuation."""
    cdef uint64_t starts = 0
    cdef size_t offset
    for offset in range(0, 48, 16):
        starts |= <uint64_t>lane_bits(outside(load_lanes(utf8 + offset), 0x80, 0xBF)) << offset
    size = min(size, <size_t>48)
    return min(size - count_ones(~starts & ((1ULL << size) - 1)) if ~starts << 16 else size, <size_t>WIDEST)


cdef int write_column(Program program, const Cell* cell, const Column* column, Chunk* chunk) except -1 nogil:
    # With a constant action, the loop has only that action's code.
    if cell.action == UINT and column.width == 2:
        return write_cells(program, cell[0], UINT16, column[0], chunk)
    if cell.action == UINT:
        return write_cells(program, cell[0], UINT, column[0], chunk)
    if cell.action == ADDRESS:
        return write_cells(program, cell[0], ADDRESS, column[0], chunk)
    if cell.action == CODE:
        return write_cells(program, cell[0], CODE, column[0], chunk)
    if cell.action == TIME:
        return write_cells(program, cell[0], TIME, column[0], chunk)
    if cell.action == BOOL:
        return write_cells(program, cell[0], BOOL, column[0], chunk)
    if cell.action == JSON_TEXT:
        return write_json_cells(program, cell, column, chunk)
    if cell.action == NESTED:
        return write_cells(program, cell[0], NESTED, column[0], chunk)
    return write_cells(program, cell[0], <Action>cell.action, column[0], chunk)


cdef int write_json_cells(Program program, const Cell* cell, const Column* column, Chunk* chunk) except -1 nogil:
    """All are copied as they are, and then the few that need escapes are written again."""
    cdef const uint32_t* ends = offsets(column)
    cdef const uint8_t* text = column.bytes.data
    cdef const uint8_t* end = text + ends[chunk.count]
    cdef const uint8_t* odd = first_odd_in_json(text + ends[0], end)
    cdef size_t index = 0, size
    if odd < end and memchr(column.valid, 0, chunk.count):
        return write_cells(program, cell[0], JSON_TEXT, column[0], chunk)
    write_cells(program, cell[0], RAW, column[0], chunk)
    while odd < end:
        while text + ends[index + 1] <= odd:
            index += 1
        size = ends[index + 1] - ends[index]
        chunk.at[index] = write_json_text(chunk.at[index] - size, cursor(text + ends[index], size), False)
        odd = first_odd_in_json(text + ends[index + 1], end)
    return 0


cdef inline Lanes start_cells(const Cell* cell, Chunk* chunk) noexcept nogil:
    """Of what is owed and then what goes before the value, write all but the first 16 bytes, and return those."""
    cdef size_t index, start, count = chunk.count
    cdef uint8_t[32] joined
    cdef Lanes rest
    for start in range(16, chunk.owed.size + cell.before_size, 16):
        rest = load_lanes(cell.before + start - chunk.owed.size)
        for index in range(count):
            store_lanes(chunk.at[index] + start, rest)
    store_lanes(write_word(joined, chunk.owed), load_lanes(cell.before))
    return load_lanes(joined)


cdef inline int write_cells(Program program, Cell cell, Action action, Column column, Chunk* chunk) except -1 nogil:
    cdef size_t row, count = chunk.count, before_size = chunk.owed.size + cell.before_size
    cdef Lanes before = start_cells(&cell, chunk)
    cdef Names names
    cdef uint8_t* out
    if action == CODE:  # Like the cell and the column, it is copied so that it can stay in registers.
        names = column.names[0]
        column.names = &names
    if action != FINITE_FLOAT and not program.widths and not memchr(column.valid, 0, count):
        for row in range(count):
            out = chunk.at[row]
            store_lanes(out, before)
            chunk.at[row] = write_value(program, &cell, action, out + before_size, &column, row)
        chunk.owed = cell.closing
        return 0
    for row in range(count):
        out = chunk.at[row]
        store_lanes(out, before)
        out += before_size
        if column.valid[row] and (action != FINITE_FLOAT or isfinite((<const double*>column.values)[row])):
            out = write_word(write_value(program, &cell, action, out, &column, row), cell.closing)
        else:
            out = write_word(out - cell.opening_size, cell.null)
        chunk.at[row] = out
    chunk.owed = Word(0, 0)
    return 0


cdef inline uint8_t* write_value(
    Program program, const Cell* cell, Action action, uint8_t* out, const Column* column, size_t row
) except NULL nogil:
    cdef Cursor text
    if action == UINT:
        return write_uint(out, get_uint(column, row))
    if action == UINT16:
        return write_uint(out, (<const uint16_t*>column.values)[row])
    if action == ADDRESS:
        return write_address(out, column.values + 16 * row)
    if action == CODE:
        return write_code(out, column.names, (<const uint16_t*>column.values)[row])
    if action == TIME:
        return write_time(out, (<const int64_t*>column.values)[row], &program.clock)
    if action == BOOL:
        store64(out, 0x65757274ULL if column.values[row] else 0x65736C6166ULL)  # "true", "false"
        return out + 5 - column.values[row]
    if action == NESTED:
        text = span(column, row)
        text.left -= min(text.left, (<Program>cell.inner).separator_size)
        if rarely(cell.closing.size == 0) and text.left == 0:  # With no brackets, it would not be seen.
            return write_word(out, cell.null)
        return <uint8_t*>memcpy(out, text.at, text.left) + text.left
    if action in (JSON_TEXT, JSON_TEXT_IN_CSV):
        return write_json_text(out, span(column, row), action == JSON_TEXT_IN_CSV)
    if action in (CSV_TEXT, GUARDED_CSV_TEXT):
        return write_csv_text(out, span(column, row), action == GUARDED_CSV_TEXT)
    if action == SCREEN_TEXT:
        return write_screen_text(out, span(column, row))
    if action in (FLOAT, FINITE_FLOAT):
        return write_float(out, (<const double*>column.values)[row])
    if action == INT:
        return write_int(out, get_int(column, row))
    if action == DURATION:
        return write_seconds(out, get_int(column, row))
    if action == MAC:
        return write_mac(out, column.values + 8 * row, 6)
    text = span(column, row)
    if action == LINE_TEXT:
        return write_line_text(out, text)
    if action == PREFIXED:
        store32(out, swap32(text.left))
        return copy_padded(out + 4, text.at, text.left)
    if action == RAW:
        return copy_padded(out, text.at, text.left)
    return write_hex(out, text.at, text.left)


cdef inline uint8_t* write_line_text(uint8_t* out, Cursor text) noexcept nogil:
    """As it is, except that a newline in it cannot begin a record of its own."""
    cdef const uint8_t* newline = <const uint8_t*>memchr(text.at, c"\n", text.left)
    while rarely(newline != NULL):
        out = write_word(copy_padded(out, text.at, newline - text.at), Word(c"\\" | c"n" << 8, 2))
        text = cursor(newline + 1, text.left - (newline + 1 - text.at))
        newline = <const uint8_t*>memchr(text.at, c"\n", text.left)
    return copy_padded(out, text.at, text.left)
