from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from fastpath.intrinsics cimport load_lanes, rarely, store_lanes


cdef enum:
    # Every span of bytes that a kernel is given can be read this far past its end, and all
    # space that it is given can be written this far, so loops move whole vectors.
    PADDING = 64


cdef struct Buffer:  # All zeros is an empty buffer.
    uint8_t* data
    size_t size
    size_t capacity


cdef int grow(Buffer* buffer, size_t capacity) except -1 nogil
cdef void release(Buffer* buffer) noexcept nogil


cdef inline uint8_t* space(Buffer* buffer, size_t size) except NULL nogil:
    """Where to write up to `size` more bytes. Earlier pointers into the buffer become invalid."""
    if rarely(buffer.size + size >= buffer.capacity):
        grow(buffer, buffer.size + size + 1)
    return buffer.data + buffer.size


cdef inline uint8_t* copy_padded(uint8_t* out, const uint8_t* at, size_t size) noexcept nogil:
    """Copy a short span between padded buffers, faster than memcpy. Returns the new end."""
    cdef size_t done = 48
    store_lanes(out, load_lanes(at))
    store_lanes(out + 16, load_lanes(at + 16))
    store_lanes(out + 32, load_lanes(at + 32))
    while done < size:
        store_lanes(out + done, load_lanes(at + done))
        store_lanes(out + done + 16, load_lanes(at + done + 16))
        done += 32
    return out + size


cdef inline int append(Buffer* buffer, const void* at, size_t size) except -1 nogil:
    cdef uint8_t* out = space(buffer, size)
    if size:
        memcpy(out, at, size)
        buffer.size += size
    return 0


cdef inline uint8_t* add_zeros(Buffer* buffer, size_t size) except NULL nogil:
    """Returns where they start."""
    cdef uint8_t* out = <uint8_t*>memset(space(buffer, size), 0, size)
    buffer.size += size
    return out


cdef struct Arena:  # Allocations that never move and are all freed at once. All zeros is empty.
    Buffer block
    Buffer retired  # Full blocks, as an array of Buffer.
    size_t size


cdef uint8_t* allocate(Arena* arena, size_t size) except NULL nogil
cdef void reset_arena(Arena* arena) noexcept nogil
cdef void release_arena(Arena* arena) noexcept nogil
