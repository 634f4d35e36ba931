"""Adds the columns of a DHCP message, of either version."""

cimport cython
from libc.stdint cimport uint8_t

from fastpath.buffer cimport Buffer, release
from fastpath.cursor cimport Cursor
from fastpath.intrinsics cimport rarely
from fastpath.kernel cimport Batch, Bytes, Kernel, any_wanted, count, put_bytes, put_code, put_u8
from toolkits.network.dhcp cimport columns as col, options as opt
from toolkits.network.dhcp.columns cimport Job, note
from toolkits.network.dhcp.options cimport Options, forget, value_of
from toolkits.network.dhcp.v4 cimport read_v4
from toolkits.network.dhcp.v6 cimport read_v6
from toolkits.network.packet cimport Packet, is_cut, payload, take_messages

from fastpath.errors import UsageError


@cython.final
cdef class Dhcp(Kernel):
    cdef Options options
    cdef Buffer joined
    cdef uint8_t[256] raw_numbers  # Of the `option_N` columns, which come last.
    cdef size_t first_raw, raw_count

    def __init__(self, numbers):
        super().__init__(col.TABLE.copy())
        self.first_raw = len(col.TABLE.fields)
        for number in dict.fromkeys(numbers):
            if not (isinstance(number, int) and 0 < number < 255):
                raise UsageError(f"{number!r} is not a DHCP option: they are numbered from 1 to 254")
            self.table.bytes(f"option_{number}", f"Option {number}, as the message's version numbers them.")
            self.raw_numbers[self.raw_count] = number
            self.raw_count += 1

    def __dealloc__(self):
        release(&self.joined)

    cdef int process(self, Batch* batch) except -1 nogil:
        cdef const Packet** source = take_messages(batch, col.PACKETS)
        cdef bint wants_header = any_wanted(batch, col.RELAY_IP.index, col.SERVER_NAME.index)
        cdef Job job = Job(batch, 0, opt.NO_ERROR, wants_header, &self.options, &self.joined)
        cdef Cursor value
        cdef size_t row, index
        for row in range(batch.emitted):
            job.row, job.error = row, opt.NO_ERROR
            forget(&self.options)
            put_u8(batch, col.VERSION, row, source[row].version)
            if source[row].version == 4:
                read_v4(&job, source[row].payload, source[row].payload_size)
            else:
                read_v6(&job, payload(source[row]))
            for index in range(self.raw_count):
                value = value_of(&self.options, self.raw_numbers[index])
                if value.at:
                    put_bytes(batch, Bytes(self.first_raw + index), row, value.at, value.left)
            if rarely(job.error or source[row].lacking):
                put_error(&job, source[row])
        return 0


cdef void put_error(Job* job, const Packet* p) noexcept nogil:
    note(job, opt.SHORT_MESSAGE)
    count(job.batch, col.CUT if is_cut(p) else col.MALFORMED, 1)
    put_code(job.batch, col.ERROR, job.row, opt.CUT_BY_CAPTURE if is_cut(p) else job.error)
