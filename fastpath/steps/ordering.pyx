"""A stable radix sort of rows by several columns, with nulls last.

An item is a row's number, below as much of a word of its key as fits. Sorting items leaves runs that
agree so far, and each run is then sorted by what comes next.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy, memset

from fastpath.buffer cimport append, release
from fastpath.column cimport DURATION_KIND, FLOAT_KIND, INT_KIND, TEXT_KIND, TIME_KIND, Kind
from fastpath.intrinsics cimport leading_zeros, prefetch
from fastpath.state.pages cimport large_zeros


cdef enum:
    DIGIT_BITS = 11
    FEW = 32  # Items that are quicker to insert than to count.
    IN_CACHE = 32768


cdef struct Run:  # Items whose rows agree in the keys before `key`, and in `depth` words of that.
    uint32_t first, count, key, depth


cdef inline size_t bit_length(uint64_t number) noexcept nogil:
    return 64 - leading_zeros(number) if number else 0


cdef void insert_each(uint64_t* out, const uint64_t* items, size_t count) noexcept nogil:
    cdef size_t index, place
    cdef uint64_t item
    for index in range(count):
        item, place = items[index], index
        while place and out[place - 1] > item:
            out[place] = out[place - 1]
            place -= 1
        out[place] = item


cdef void scatter(
    uint64_t* out, const uint64_t* items, size_t count, size_t low, size_t bits, uint32_t* ends
) noexcept nogil:
    """Sort by one digit. `ends` gets the end of the items that have each of its values."""
    cdef size_t index, digit, mask = (1 << bits) - 1
    cdef uint32_t total = 0
    memset(ends, 0, sizeof(uint32_t) << bits)
    for index in range(count):
        ends[items[index] >> low & mask] += 1
    for digit in range(mask + 1):
        ends[digit], total = total, total + ends[digit]
    for index in range(count):
        digit = items[index] >> low & mask
        out[ends[digit]] = items[index]
        ends[digit] += 1


cdef void sort_bits(uint64_t* items, uint64_t* spare, size_t count, size_t low, size_t bits, bint move) noexcept nogil:
    """Sort by `bits` bits from bit `low` up. The result is in `spare` if it is to `move`."""
    cdef uint32_t[1 << DIGIT_BITS] ends
    cdef uint64_t* result = spare if move else items
    cdef size_t digit, passes, first = 0, width = min(bit_length(count), <size_t>DIGIT_BITS)
    if count <= FEW and bits:
        insert_each(result, items, count)
    elif bits > (width if count > IN_CACHE else 3 * width):  # From the top, to get parts that fit the cache.
        scatter(spare, items, count, low + bits - width, width, ends)
        for digit in range(<size_t>1 << width):
            if ends[digit] > first:
                sort_bits(spare + first, items + first, ends[digit] - first, low, bits - width, not move)
            first = ends[digit]
    else:
        passes = (bits + width - 1) // width
        while passes:
            width = bits // passes
            scatter(spare, items, count, low, width, ends)
            items, spare, low, bits, passes = spare, items, low + width, bits - width, passes - 1
        if items != result:
            memcpy(result, items, 8 * count)


cdef size_t move_nulls_last(
    uint64_t* items, uint64_t* spare, size_t count, const uint8_t* valid, uint64_t row_mask
) noexcept nogil:
    """Returns how many are not null."""
    cdef size_t index, kept = 0
    cdef uint64_t item
    for index in range(count):
        item = items[index]
        items[kept] = spare[index - kept] = item
        kept += valid[item & row_mask]
    memcpy(items + kept, spare, 8 * (count - kept))
    return kept


cdef inline void fetch_text(
    const Column* column, const uint64_t* items, uint64_t row_mask, size_t index, size_t count
) noexcept nogil:
    if index + 32 < count:
        prefetch(offsets(column) + (items[index + 32] & row_mask))
        prefetch(column.bytes.data + offsets(column)[items[index + 16] & row_mask] + 16)


cdef Py_ssize_t first_difference(
    Column texts, const uint64_t* items, uint64_t row_mask, size_t count, size_t depth
) noexcept nogil:
    """The first word from `depth` on in which they do not all agree, or -1. One pass here saves one for each word."""
    cdef size_t index, word, first = items[0] & row_mask
    cdef size_t words = max((offsets(&texts)[first + 1] - offsets(&texts)[first] + 6) // 7, 1), agreed = words
    for index in range(1, count):
        fetch_text(&texts, items, row_mask, index, count)
        word = depth
        while word < agreed and text_word(&texts, items[index] & row_mask, word) == text_word(&texts, first, word):
            word += 1
        agreed = word
        if agreed == depth:
            break
    return -1 if agreed == words else <Py_ssize_t>agreed


cdef inline void read_as(
    Kind kind, size_t width, Column column, size_t depth, uint64_t flip,
    const uint64_t* items, uint64_t row_mask, size_t first, size_t count, uint64_t* out,
) noexcept nogil:
    cdef size_t index
    column.kind, column.width = kind, width
    if items == NULL:
        for index in range(count):
            out[index] = word_of(&column, first + index, depth) ^ flip
        return
    for index in range(count):
        if kind == TEXT_KIND:
            fetch_text(&column, items, row_mask, index, count)
        out[index] = word_of(&column, items[index] & row_mask, depth) ^ flip


cdef void read_words(
    const Column* column, size_t depth, uint64_t flip,
    const uint64_t* items, uint64_t row_mask, size_t first, size_t count, uint64_t* out,
) noexcept nogil:
    """Of the rows of `items` or, without those, of the rows from `first` on."""
    if has_offsets(column):  # With a constant kind, each loop has only its own code.
        read_as(TEXT_KIND, 4, column[0], depth, flip, items, row_mask, first, count, out)
    elif column.kind == FLOAT_KIND:
        read_as(FLOAT_KIND, 8, column[0], depth, flip, items, row_mask, first, count, out)
    elif column.width == 8 and column.kind in (INT_KIND, TIME_KIND, DURATION_KIND):
        read_as(INT_KIND, 8, column[0], depth, flip, items, row_mask, first, count, out)
    else:
        read_as(column.kind, column.width, column[0], depth, flip, items, row_mask, first, count, out)


cdef inline int postpone(Ordering ordering, Run run) except -1 nogil:
    return append(&ordering.pending, &run, sizeof(Run)) if run.count > 1 and run.key < ordering.key_count else 0


cdef int refine(Ordering ordering, const Column* columns, Run run, size_t row_bits, uint64_t nullable) except -1 nogil:
    cdef SortKey key = (<SortKey*>ordering.keys.data)[run.key]
    cdef const Column* column = &columns[key.column]
    cdef uint64_t* items = ordering.items + run.first
    cdef uint64_t* words = ordering.spare + run.first
    cdef uint64_t row_mask = (1ULL << row_bits) - 1, least = UINT64_MAX, most = 0
    cdef size_t index, count = run.count, start = 0
    cdef Py_ssize_t differing
    if run.depth == 0 and nullable >> run.key % 64 & 1:
        count = move_nulls_last(items, words, count, column.valid, row_mask)
        postpone(ordering, Run(run.first + count, run.count - count, run.key + 1, 0))
        if count == 0:
            return 0
    if has_offsets(column):
        differing = first_difference(column[0], items, row_mask, count, run.depth)
        if differing < 0:
            return postpone(ordering, Run(run.first, count, run.key + 1, 0))
        run.depth = differing
    read_words(column, run.depth, key.flip, items, row_mask, 0, count, words)
    for index in range(count):
        least, most = min(least, words[index]), max(most, words[index])
    cdef size_t bits = min(bit_length(most - least), 64 - row_bits), cut = bit_length(most - least) - bits
    for index in range(count):
        items[index] = (words[index] - least) >> cut << row_bits | items[index] & row_mask
    sort_bits(items, words, count, row_bits, bits, False)
    if not cut and run.key + 1 == ordering.key_count and not goes_on(column, 8, run.depth):
        return 0
    for index in range(1, count + 1):
        if index < count and items[index] ^ items[start] <= row_mask:
            continue
        if cut:
            postpone(ordering, Run(run.first + start, index - start, run.key, run.depth))
        elif goes_on(column, (least + (items[start] >> row_bits)) ^ key.flip, run.depth):
            postpone(ordering, Run(run.first + start, index - start, run.key, run.depth + 1))
        else:
            postpone(ordering, Run(run.first + start, index - start, run.key + 1, 0))
        start = index
    return 0


@cython.final
cdef class Ordering:
    """`keys` has the place of each column to sort by, and whether its greatest value comes first."""

    def __cinit__(self, keys):
        cdef SortKey key
        for place, reverse in keys:
            key = SortKey(place, UINT64_MAX if reverse else 0)
            append(&self.keys, &key, sizeof(key))
        self.key_count = len(keys)

    def __dealloc__(self):
        release(&self.keys)
        release(&self.pending)
        free(self.items)

    cdef const uint32_t* sort(self, const Column* columns, size_t rows) except NULL nogil:
        cdef size_t index, row_bits = bit_length(rows)
        cdef uint64_t nullable = 0, row_mask = (1ULL << row_bits) - 1
        if rows >= self.capacity:
            free(self.items)
            self.items, self.capacity = NULL, 0
            self.items = <uint64_t*>large_zeros(16 * (rows + 1))
            self.spare, self.capacity = self.items + rows + 1, rows + 1
        for index in range(self.key_count):
            if memchr(columns[(<SortKey*>self.keys.data)[index].column].valid, 0, rows):
                nullable |= 1ULL << index % 64
        cdef uint64_t* items = self.items
        for index in range(rows):
            items[index] = index
        postpone(self, Run(0, rows, 0, 0))
        while self.pending.size:
            self.pending.size -= sizeof(Run)
            refine(self, columns, (<Run*>(self.pending.data + self.pending.size))[0], row_bits, nullable)
        cdef uint32_t* order = <uint32_t*>self.spare
        for index in range(rows):
            order[index] = items[index] & row_mask
        return order

    cdef int compare(self, const Column* a, size_t i, const Column* b, size_t j) noexcept nogil:
        cdef SortKey key
        cdef uint64_t x, y
        cdef size_t index, depth
        for index in range(self.key_count):
            key, depth = (<SortKey*>self.keys.data)[index], 0
            if a[key.column].valid[i] != b[key.column].valid[j]:
                return -1 if a[key.column].valid[i] else 1
            while a[key.column].valid[i]:
                x, y = word_of(&a[key.column], i, depth), word_of(&b[key.column], j, depth)
                if x != y:
                    return -1 if x ^ key.flip < y ^ key.flip else 1
                if not goes_on(&a[key.column], x, depth):
                    break
                depth += 1
        return 0

    cdef void lead(self, const Column* columns, size_t first, size_t rows, uint64_t* out) noexcept nogil:
        cdef SortKey key = (<SortKey*>self.keys.data)[0]
        cdef const uint8_t* valid = columns[key.column].valid + first
        cdef size_t row
        read_words(&columns[key.column], 0, key.flip, NULL, 0, first, rows, out)
        for row in range(rows if memchr(valid, 0, rows) else 0):
            out[row] |= <uint64_t>valid[row] - 1
