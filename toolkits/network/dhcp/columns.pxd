# The columns of a DHCP message, and the ways of filling them that both versions use.

from libc.stdint cimport uint8_t

from fastpath.buffer cimport Buffer
from fastpath.column cimport Column, end_text, start_text
from fastpath.cursor cimport Cursor
from fastpath.kernel cimport U8, U16, U32, Address, Batch, Bool, Bytes, Code, Counter, Mac, Slot, Table, Text, if_wanted
from fastpath.text cimport write_escaped
from toolkits.network.dhcp.options cimport Error, Form, Options, SizeRule, put_option, put_text


cdef enum:  # v4 options.
    HOST_NAME = 12
    LEASE_TIME = 51
    OVERLOAD = 52
    MESSAGE_TYPE_OPTION = 53
    MESSAGE = 56
    RENEWAL_TIME = 58
    REBINDING_TIME = 59
    VENDOR_CLASS = 60
    CLIENT_ID = 61
    BOOT_FILE = 67
    CLIENT_FQDN = 81
    RELAY_INFORMATION = 82


cdef struct Typed:
    Form form
    SizeRule rule
    size_t slot


cdef struct Job:  # One message.
    Batch* batch
    size_t row
    Error error  # The first.
    bint wants_header
    Options* options
    Buffer* joined


cdef Table TABLE
cdef Slot PACKETS
cdef U8 VERSION, FQDN_FLAGS, HOPS, HARDWARE_TYPE
cdef Code TYPE, ERROR
cdef U32 XID
cdef Mac CLIENT_MAC
cdef Address ASSIGNED_IP, RELAY_IP, CLIENT_IP, NEXT_SERVER
cdef Text FQDN, PREFIX, CIRCUIT_ID, REMOTE_ID, SUBSCRIBER_ID, SERVER_NAME
cdef U16 STATUS, SECONDS, FLAGS
cdef Bool IS_REPLY, BROADCAST
cdef Bytes HARDWARE_ADDRESS
cdef Counter MALFORMED, CUT
cdef Typed[2][256] TYPED  # For v4 and for v6, by number.


cdef inline void note(Job* job, Error error) noexcept nogil:
    if not job.error:
        job.error = error


cdef inline Column* column_of(Job* job, uint8_t v4_number) noexcept nogil:
    return if_wanted(job.batch, TYPED[0][v4_number].slot)


cdef inline int put_typed_options(Job* job, bint v6) except -1 nogil:
    cdef const Typed* typed
    cdef Column* out
    cdef size_t index, size
    cdef uint8_t number
    for index in range(job.options.count):
        number = job.options.present[index]
        typed, size = &TYPED[v6][number], job.options.sizes[number]
        out = if_wanted(job.batch, typed.slot)
        if typed.form and (out != NULL or size & typed.rule.mask != typed.rule.match):
            note(job, put_option(typed.form, job.options.values[number], size, v6, out, job.row))
    return 0


cdef inline int put_if_wanted(Job* job, Column* out, Cursor text) except -1 nogil:
    """The first value for a row stands."""
    return put_text(out, job.row, text) if out and not out.valid[job.row] else 0


cdef inline int put_identifier(Job* job, Text handle, Cursor value) except -1 nogil:
    """It is often binary, so unlike other text it keeps its trailing zeros."""
    cdef Column* out = if_wanted(job.batch, handle.index)
    if out and value.at and not value.overrun and not out.valid[job.row]:
        end_text(out, job.row, write_escaped(start_text(out, 4 * value.left), value.at, value.left, b""))
    return 0
