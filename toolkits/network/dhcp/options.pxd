# A message's options by number, and how each form of value reaches a column.

from libc.stdint cimport uint8_t, uint32_t

from fastpath.column cimport Column
from fastpath.cursor cimport Cursor, cursor
from toolkits.network.shared_columns cimport set_escaped


cdef enum Error:
    NO_ERROR, CUT_BY_CAPTURE, SHORT_MESSAGE, NO_MAGIC_COOKIE, OPTION_OVERRUN, OPTION_TOO_SHORT, OPTION_TOO_LONG
    BAD_OPTION, BAD_RELAY

cdef enum Form:
    UNTYPED, BYTES, TEXT, BOOL, U8, U16, U32, I32, U16S, ADDRESS, ADDRESSES, NAMES, ROUTES, FINGERPRINT


cdef struct Options:
    const uint8_t* values[256]  # NULL for a number that is absent.
    uint32_t sizes[256]
    uint8_t present[256]  # The numbers, in the order of their first appearance.
    size_t count


cdef struct SizeRule:  # A value is sure to be well formed if `size & mask == match`.
    uint32_t mask, match


cdef SizeRule size_rule(Form form, bint v6) noexcept nogil
cdef Error put_option(  # Like `read_v4`, it takes its span in registers.
    Form form, const uint8_t* at, size_t size, bint v6, Column* out, size_t row
) except? BAD_RELAY nogil
cdef Error put_partial_name(Column* out, size_t row, Cursor labels) except? BAD_RELAY nogil


cdef inline int put_text(Column* out, size_t row, Cursor text) except -1 nogil:
    """Without trailing NULs (RFC 2132, 2), and with escapes for what is not printable ASCII."""
    while text.left and text.at[text.left - 1] == 0:
        text.left -= 1
    return set_escaped(out, row, text)


cdef inline void forget(Options* options) noexcept nogil:
    cdef size_t index
    for index in range(options.count):
        options.values[options.present[index]] = NULL
    options.count = 0


cdef inline bint remember(Options* options, uint8_t number, Cursor value) noexcept nogil:
    """Returns False, and keeps the first value, if the number has been seen."""
    if options.values[number]:
        return False
    options.values[number], options.sizes[number] = value.at, value.left
    options.present[options.count] = number
    options.count += 1
    return True


cdef inline Cursor value_of(const Options* options, uint8_t number) noexcept nogil:
    return cursor(options.values[number], options.sizes[number] if options.values[number] else 0)
