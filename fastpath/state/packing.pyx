"""Rows to bytes, and back."""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from fastpath.buffer cimport copy_padded, release, space
from fastpath.column cimport (
    FLOAT_KIND, LIST_KIND, STRUCT_KIND, add_item, footprint, has_offsets, offsets, set_text,
)
from fastpath.intrinsics cimport load32, load_lanes, rarely, store32, store64, store_lanes
from fastpath.state.index cimport SEED, USUAL_KEY, Seed, finish_hash, hash_of, mix


cdef enum:
    LONG = 255


cdef inline uint8_t* write_length(uint8_t* out, size_t length) noexcept nogil:
    if rarely(length >= LONG - 1):
        out[0] = LONG
        store32(out + 1, length)
        return out + 5
    out[0] = length + 1
    return out + 1


cdef inline const uint8_t* read_length(const uint8_t* at, size_t* length) noexcept nogil:
    length[0] = load32(at + 1) if at[0] == LONG else at[0] - 1
    return at + (5 if at[0] == LONG else 1)


cdef inline uint8_t* write(uint8_t* out, const Column* column, size_t row, bint as_key) noexcept nogil:
    cdef size_t start, length
    cdef double number
    if rarely(not column.valid[row]):
        out[0] = 0
        return out + 1
    if rarely(column.child_count):
        return write_nested(out, column, row, as_key)
    if has_offsets(column):
        start = offsets(column)[row]
        length = offsets(column)[row + 1] - start
        out = write_length(out, length)
        if rarely(length > USUAL_KEY):
            return copy_padded(out, column.bytes.data + start, length)
        memcpy(out, column.bytes.data + start, USUAL_KEY)
        return out + length
    out[0] = 1
    store_lanes(out + 1, load_lanes(column.values + row * column.width))
    if rarely(column.kind == FLOAT_KIND and as_key):
        number = (<const double*>column.values)[row]
        number = number + 0.0 if number == number else NAN  # Adding turns -0.0 into 0.0.
        memcpy(out + 1, &number, 8)
    return out + 1 + column.width


cdef uint8_t* write_nested(uint8_t* out, const Column* column, size_t row, bint as_key) noexcept nogil:
    cdef size_t index
    if column.kind == LIST_KIND:
        out = write_length(out, offsets(column)[row + 1] - offsets(column)[row])
        for index in range(offsets(column)[row], offsets(column)[row + 1]):
            out = write(out, column.children, index, as_key)
        return out
    out[0] = 1
    out += 1
    for index in range(column.child_count):
        out = write(out, &column.children[index], row, as_key)
    return out


cdef size_t most_bytes(const Column* column, size_t first, size_t end) noexcept nogil:
    cdef size_t index, size = (end - first) * (column.width + 1)
    if has_offsets(column):
        first, end = offsets(column)[first], offsets(column)[end]
        size += end - first
    for index in range(column.child_count):
        size += most_bytes(&column.children[index], first, end)
    return size


cdef int pack_value(Buffer* out, const Column* column, size_t row) except -1 nogil:
    cdef const uint8_t* end = write(space(out, most_bytes(column, row, row + 1)), column, row, False)
    out.size = end - out.data
    return 0


cdef inline const uint8_t* read(const uint8_t* at, Column* column, size_t row) except NULL nogil:
    cdef size_t length
    if at[0] == 0:
        return at + 1
    if rarely(column.child_count):
        return read_nested(at, column, row)
    if has_offsets(column):
        at = read_length(at, &length)
        set_text(column, row, at, length)
        return at + length
    column.valid[row] = 1
    if column.width == 8:
        memcpy(column.values + 8 * row, at + 1, 8)
    else:
        memcpy(column.values + row * column.width, at + 1, column.width)
    return at + 1 + column.width


cdef const uint8_t* read_nested(const uint8_t* at, Column* column, size_t row) except NULL nogil:
    cdef size_t index, length
    column.valid[row] = 1
    if column.kind == STRUCT_KIND:
        at += 1
        for index in range(column.child_count):
            at = read(at, &column.children[index], row)
        return at
    at = read_length(at, &length)
    for _ in range(length):
        index = add_item(column, row)
        column.children.valid[index] = 0
        at = read(at, column.children, index)
    return at


cdef const uint8_t* unpack_value(const uint8_t* at, Column* column, size_t row) except NULL nogil:
    return read(at, column, row)


cdef const uint8_t* skip_value(const uint8_t* at, const Column* like) noexcept nogil:
    cdef size_t index, length
    if at[0] == 0:
        return at + 1
    if not has_offsets(like):
        at += 1 + like.width
        for index in range(like.child_count):
            at = skip_value(at, &like.children[index])
        return at
    at = read_length(at, &length)
    if like.kind != LIST_KIND:
        return at + length
    for _ in range(length):
        at = skip_value(at, like.children)
    return at


cdef inline void pack_rows(
    Packed* packed, uint8_t* out, const Column* columns, size_t count, size_t rows, bint as_keys
) noexcept nogil:
    cdef uint8_t* end
    cdef size_t row, index
    for row in range(rows):
        end = out
        for index in range(count):
            end = write(end, &columns[index], row, as_keys)
        store64(end, 0)
        store64(end + 8, 0)
        packed[row].at, packed[row].size = out, <uint32_t>(end - out + 15) & ~15U
        out += packed[row].size


cdef inline uint32_t hash_padded(Seed seed, const uint8_t* at, size_t size) noexcept nogil:
    """As `hash_of`, with no branch between the usual sizes."""
    cdef uint64_t[4] mixed
    cdef size_t index
    if rarely(size > USUAL_KEY):
        return hash_of(seed, at, size)
    mixed[0] = seed.second
    for index in range(3):
        mixed[index + 1] = mix(seed, at + 16 * index, mixed[index])
    return finish_hash(mixed[size // 16])


@cython.final
cdef class Packer:
    def __cinit__(self, types, bint as_keys):
        self.like, self.as_keys = Columns(types), as_keys
        if any(each is None or each.kind == "opaque" for each in self.like.types):
            raise TypeError("only columns that users can see can be packed")

    def __dealloc__(self):
        release(&self.data)
        release(&self.rows)

    cdef const Packed* pack(self, const Column* columns, size_t rows) except NULL nogil:
        cdef Packed* packed = <Packed*>space(&self.rows, rows * sizeof(Packed))
        cdef size_t index, size = 16 * rows
        cdef Seed seed = SEED
        cdef Column only
        for index in range(self.like.count):
            size += footprint(&columns[index])
        if self.like.count == 1 and not columns.child_count:  # A copy that no store can alias stays in registers.
            only = columns[0]
            only.child_count = 0
            pack_rows(packed, space(&self.data, size), &only, 1, rows, self.as_keys)
        else:
            pack_rows(packed, space(&self.data, size), columns, self.like.count, rows, self.as_keys)
        for index in range(rows if self.as_keys else 0):  # A pass of its own, or loads would wait for the stores.
            packed[index].hash = hash_padded(seed, packed[index].at, packed[index].size)
        return packed

    cdef int unpack(self, const uint8_t* at, Column* columns, size_t row) except -1 nogil:
        cdef size_t index
        for index in range(self.like.count):
            at = read(at, &columns[index], row) if columns[index].valid else skip_value(at, &self.like.at[index])
        return 0
