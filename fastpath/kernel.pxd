# The contract between an operator and the loop. docs/architecture.md explains it.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, strlen

from fastpath.buffer cimport Buffer, append
from fastpath.column cimport (
    Column, end_text, set_address, set_float, set_text, set_u8, set_u16, set_u32, set_u64, start_text,
)
from fastpath.intrinsics cimport load16, load32, rarely

# A handle names a declared column. Each has its own C type, so the wrong `put_` does not compile.

cdef struct Slot:  # Of any type: an input, a list, or an output whose type is known only at run time.
    size_t index
cdef struct Bool:
    size_t index
cdef struct U8:
    size_t index
cdef struct U16:
    size_t index
cdef struct U32:
    size_t index
cdef struct U64:
    size_t index
cdef struct Float:
    size_t index
cdef struct Time:
    size_t index
cdef struct Address:
    size_t index
cdef struct Mac:
    size_t index
cdef struct Code:
    size_t index
cdef struct Text:
    size_t index
cdef struct Bytes:
    size_t index
cdef struct Side:  # A second stream, such as a step's errors. It is `wanted` if anything reads it.
    size_t index
cdef struct Markers:  # `wanted` if any step below listens for them.
    size_t index

ctypedef fused Handle:
    Slot
    Bool
    U8
    U16
    U32
    U64
    Float
    Time
    Address
    Mac
    Code
    Text
    Bytes
    Side
    Markers


cdef enum:  # The counters that every kernel has. With its drops, they add up to the rows it was given.
    USED, FILTERED, HELD

ctypedef size_t Counter

cdef extern from "<stdint.h>":
    const int64_t NO_TIME "INT64_MIN"


cdef class Table:
    """What a kernel reads, writes and counts. Schemas, help, docs and the ledger derive from it."""
    cdef readonly str rows
    cdef readonly bint stateful
    cdef readonly list fields, inputs, counters
    cdef readonly dict sides  # By name: whether its rows inherit their parents' columns.

    cdef Slot reads(self, str name, column_type=*)
    cdef Slot column(self, str name, column_type, str doc, bint on_request=*)
    cdef Bool bool(self, str name, str doc, bint on_request=*)
    cdef U8 u8(self, str name, str doc, bint on_request=*)
    cdef U16 u16(self, str name, str doc, bint on_request=*)
    cdef U32 u32(self, str name, str doc, bint on_request=*)
    cdef U64 u64(self, str name, str doc, bint on_request=*)
    cdef Float float(self, str name, str doc, bint on_request=*)
    cdef Time time(self, str name, str doc, bint on_request=*)
    cdef Address address(self, str name, str doc, bint on_request=*)
    cdef Mac mac(self, str name, str doc, bint on_request=*)
    cdef Code code(self, str name, code_type, str doc, bint on_request=*)
    cdef Text text(self, str name, str doc, bint on_request=*)
    cdef Bytes bytes(self, str name, str doc, bint on_request=*)
    cdef Counter counter(self, str name, str doc, str role=*)

    cdef Slot reads_time(self)
    cdef Slot reads_watermark(self)
    cdef Slot hears_markers(self)
    cdef Time gives_time(self)
    cdef Time gives_watermark(self)
    cdef Markers sends_markers(self)
    cdef Side side(self, str name, bint inherits)


cdef struct Batch:
    Column* columns  # One for each field of the kernel's table.
    uint64_t* counters
    size_t rows  # Of input.
    size_t next  # The first input row that an emitting kernel has not taken yet.
    size_t emitted
    size_t limit  # The output is full at this many rows. One input row may take it further.
    size_t room  # Output rows that are ready to be written.
    Buffer parents  # For each emitted row, the uint32 input row that it came from.
    Buffer outputs  # A Column* for each wanted output.
    int64_t time  # Event time, as of the start of the source's latest batch; at first NO_TIME.
    int64_t watermark  # Or a row's own, if that is later. `on_time` may change it for the steps below.
    size_t side  # Set by `send_to`.
    Buffer label  # Of the marker that is being heard or sent.
    bint marker  # Set by `send_marker`: a group of rows, such as a file, ends with this batch.
    bint again  # Set by `process`: call it again, even if it has taken all its input.
    bint pause  # Set by a kernel: go back to Python before the next batch.
    bint done  # Set by a kernel: it needs no more input.


cdef class Kernel:
    cdef readonly Table table
    cdef readonly list notes  # Sentences for the user, which end up in the ledger.
    cdef readonly list files  # The paths that it reads, as of `open`. No sink will replace them.

    cdef int process(self, Batch* batch) except -1 nogil

    # The hooks get no input rows. They may emit, and return 1 to be called again.
    cdef int on_time(self, Batch* batch) except -1 nogil
    cdef int on_marker(self, Batch* batch) except -1 nogil
    cdef int on_end(self, Batch* batch) except -1 nogil


cdef enum Flow:
    FLOWING  # More may be ready at once.
    IDLE  # Nothing more for now. Sinks flush, and the next `read` may wait for up to 100 ms.
    ENDED


cdef class Source(Kernel):
    cdef public bint live  # Rows come as they happen: sinks flush promptly, and a signal drains the run.
    cdef public bint endless
    cdef readonly bint stopping

    cdef int read(self, Batch* batch) except -1 nogil  # Emits rows, sets `time`, and returns a Flow.


cdef int make_room(Batch* batch, size_t rows) except -1 nogil


cdef inline Column* column(Batch* batch, Handle handle) noexcept nogil:
    return &batch.columns[handle.index]


cdef inline bint wanted(Batch* batch, Handle handle) noexcept nogil:
    return batch.columns[handle.index].valid != NULL


cdef inline Column* if_wanted(Batch* batch, size_t index) noexcept nogil:
    return &batch.columns[index] if batch.columns[index].valid else NULL


cdef inline bint any_wanted(Batch* batch, size_t first, size_t last) noexcept nogil:
    """Whether any column declared from index `first` through `last` is wanted."""
    cdef size_t index
    for index in range(first, last + 1):
        if batch.columns[index].valid:
            return True
    return False


cdef inline void count(Batch* batch, Counter counter, int64_t amount) noexcept nogil:
    batch.counters[counter] += amount


cdef inline void settle(Batch* batch, Counter counter, int64_t amount) noexcept nogil:
    """Move input that was HELD to its final counter."""
    count(batch, HELD, -amount)
    count(batch, counter, amount)


cdef inline bint more_input(Batch* batch) noexcept nogil:
    """The loop condition of an emitting kernel. It is called again for the rows that it leaves."""
    return batch.next < batch.rows and batch.emitted < batch.limit


cdef inline size_t next_row(Batch* batch) noexcept nogil:
    batch.next += 1
    return batch.next - 1


cdef inline Py_ssize_t emit(Batch* batch, size_t parent, size_t rows) except -1 nogil:
    """Add `rows` null rows that derive from an input row, and return the first."""
    cdef size_t row, first = batch.emitted
    if rarely(first + rows > batch.room):
        make_room(batch, first + rows + 256)
    batch.emitted = first + rows
    cdef uint32_t* parents = <uint32_t*>batch.parents.data + first
    for row in range(rows):
        parents[row] = parent
    return first


cdef inline bint send_to(Batch* batch, Side side) noexcept nogil:
    """Make all that this call emits go to a side stream. Returns whether anything reads it."""
    batch.side = side.index + 1
    return wanted(batch, side)


cdef inline int send_marker(Batch* batch, const void* label, size_t size) except -1 nogil:
    """It follows the rows of this call, so return next."""
    batch.marker, batch.label.size = True, 0
    return append(&batch.label, label, size)


cdef inline int64_t time_in(const Column* times, size_t row) noexcept nogil:
    return (<const int64_t*>times.values)[row] if times.valid[row] else NO_TIME


cdef inline int64_t earlier(int64_t time, int64_t span) noexcept nogil:
    """This and `later` stop at the ends of time. A span is not negative."""
    return max(time, NO_TIME + span) - span


cdef inline int64_t later(int64_t time, int64_t span) noexcept nogil:
    return min(time, INT64_MAX - span) + span


# Each `put_` does nothing if its column is not wanted.

cdef inline void put_bool(Batch* batch, Bool handle, size_t row, bint value) noexcept nogil:
    if wanted(batch, handle):
        set_u8(column(batch, handle), row, value != 0)


cdef inline void put_u8(Batch* batch, U8 handle, size_t row, uint8_t value) noexcept nogil:
    if wanted(batch, handle):
        set_u8(column(batch, handle), row, value)


cdef inline void put_u16(Batch* batch, U16 handle, size_t row, uint16_t value) noexcept nogil:
    if wanted(batch, handle):
        set_u16(column(batch, handle), row, value)


cdef inline void put_u32(Batch* batch, U32 handle, size_t row, uint32_t value) noexcept nogil:
    if wanted(batch, handle):
        set_u32(column(batch, handle), row, value)


cdef inline void put_u64(Batch* batch, U64 handle, size_t row, uint64_t value) noexcept nogil:
    if wanted(batch, handle):
        set_u64(column(batch, handle), row, value)


cdef inline void put_float(Batch* batch, Float handle, size_t row, double value) noexcept nogil:
    if wanted(batch, handle):
        set_float(column(batch, handle), row, value)


cdef inline void put_time(Batch* batch, Time handle, size_t row, int64_t nanoseconds) noexcept nogil:
    if wanted(batch, handle):
        set_u64(column(batch, handle), row, nanoseconds)


cdef inline void put_address(Batch* batch, Address handle, size_t row, const uint8_t* address) noexcept nogil:
    if wanted(batch, handle):
        set_address(column(batch, handle), row, address)


cdef inline void put_mac(Batch* batch, Mac handle, size_t row, const uint8_t* six_bytes) noexcept nogil:
    if wanted(batch, handle):
        set_u64(column(batch, handle), row, load32(six_bytes) | <uint64_t>load16(six_bytes + 4) << 32)


cdef inline void put_code(Batch* batch, Code handle, size_t row, uint16_t value) noexcept nogil:
    if wanted(batch, handle):
        set_u16(column(batch, handle), row, value)


cdef inline int put_text(
    Batch* batch, Text handle, size_t row, const uint8_t* utf8, size_t size
) except -1 nogil:
    return set_text(column(batch, handle), row, utf8, size) if wanted(batch, handle) else 0


cdef inline int put_words(Batch* batch, Text handle, size_t row, const char* literal) except -1 nogil:
    cdef size_t size = strlen(literal)
    if wanted(batch, handle):
        memcpy(start_text(column(batch, handle), size), literal, size)
        end_text(column(batch, handle), row, start_text(column(batch, handle), size) + size)
    return 0


cdef inline int put_bytes(
    Batch* batch, Bytes handle, size_t row, const uint8_t* at, size_t size
) except -1 nogil:
    return set_text(column(batch, handle), row, at, size) if wanted(batch, handle) else 0
