"""Frames from one pcap or pcapng file (draft-ietf-opsawg-pcap and draft-ietf-opsawg-pcapng)."""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport INT64_MAX, uint16_t
from libc.string cimport memmove
from posix.unistd cimport read

from fastpath.buffer cimport append, grow, release
from fastpath.cursor cimport cursor, skip, take
from fastpath.intrinsics cimport load16, load32, load64, prefetch, rarely, swap16, swap32, swap64
from fastpath.kernel cimport NO_TIME
from fastpath.times cimport SECOND
from toolkits.network.files.pcapng cimport (
    BYTE_ORDER_MAGIC, ENHANCED_PACKET, IF_NAME, IF_TSOFFSET, IF_TSRESOL, INTERFACE_DESCRIPTION, OBSOLETE_PACKET,
    SECTION_HEADER, SIMPLE_PACKET,
)

import os

from fastpath.errors import StateError
from pyops.input_bytes import Input
from pyops.inputs import display_name
from pyops.stores import public
from toolkits.network.frame import LINK_TYPES


cdef enum:
    READ_SIZE = 256 * 1024  # Read into one buffer that stays in cache, which is faster than mmap.
    PAGE = 4096
    USUAL_SNAP_LENGTH = 256 * 1024
    LARGEST_RECORD = 64 * 1024 * 1024
    MOST_INTERFACES = 65536

# Magic number: digits in a second's fraction, and the size of a record's header.
cdef dict PCAP_KINDS = {0xA1B2C3D4: (6, 16), 0xA1B23C4D: (9, 16), 0xA1B2CD34: (6, 24)}


@cython.final
cdef class Reader:
    """Trouble is not raised. It ends the file, with `damage` or `cut_off` set."""

    def __init__(self, str path not None, Origins origins not None):
        self.path = path
        self.origins = origins
        self.notes = []
        self.descriptor = -1

    def __dealloc__(self):
        release(&self.buffer)
        release(&self.interfaces)

    @property
    def position(self):
        return self.bytes_read if self.input is None or self.descriptor >= 0 else self.input.position

    def close(self):
        if self.input is not None:
            self.input.close()

    def save(self, captured):
        """As JSON can hold it. If a frame has been taken but not passed on, it is left unread, given its size."""
        cdef uint64_t offset = self.bytes_read - self.unread.left
        cdef const Interface* each
        if captured is not None:  # A pcapng block ends in its length.
            offset -= self.header_size + captured if self.format == PCAP else u32_at(self.swapped, self.unread.at - 4)
        interfaces = []
        while (each := interface_at(self, len(interfaces))) != NULL:
            name = each.origin.interface.data[:each.origin.interface.size] if each.origin.interface.size else b""
            described = [name.decode(), each.origin.link_type, each.snap_length, each.resolution, each.offset]
            interfaces.append([described, each.seen])
        return [
            offset, self.frame_count - (captured is not None), interfaces, self.new_origins, <int>self.format,
            self.swapped, self.header_size, self.any_link_known, self.finished, self.cut_off, self.damage, self.notes,
        ]

    def load(self, saved):
        offset, self.frame_count, interfaces, new_origins, *rest = saved
        self.format, self.swapped, self.header_size, self.any_link_known, *outcome = rest
        for described, seen in interfaces:
            add_interface(self, described[0], described[1], described[2], described[3], described[4])
            interface_at(self, self.interfaces.size // sizeof(Interface) - 1).seen = seen
        while self.bytes_read < offset and not self.finished:
            self.unread.left = 0
            if self.descriptor >= 0:
                self.bytes_read = os.lseek(self.descriptor, offset, os.SEEK_SET)
            else:
                self.refill(None)
        if self.finished:
            raise StateError(self.damage or f"{display_name(self.path)} is shorter than at the checkpoint")
        skip(&self.unread, self.unread.left - (self.bytes_read - offset))
        self.new_origins = new_origins
        self.finished, self.cut_off, self.damage, self.notes = outcome

    cdef int next(self, Frame* frame) except -1 nogil:
        if self.format == UNKNOWN and not self.finished:
            if not has(self, 24):
                return NEEDS_BYTES
            read_file_header(self)
        if self.finished:
            return FINISHED
        return next_in_pcap(self, frame) if self.format == PCAP else next_in_pcapng(self, frame)

    cdef size_t next_run(self, Frame* frames, size_t most, int64_t latest) noexcept nogil:
        """As many ordinary frames as follow, up to a time. Whatever stops it is left for `next`."""
        if self.format == PCAP:
            if self.swapped:  # As a constant, it costs nothing in the loop.
                return run_of_pcap(self, frames, most, latest, True)
            return run_of_pcap(self, frames, most, latest, False)
        return run_of_pcapng(self, frames, most, latest)

    cdef int refill(self, patience) except -1:
        """Read more, and return whether there is anything new for `next` to say."""
        cdef size_t room = make_room(self)
        view = PyMemoryView_FromMemory(<char*>self.unread.at + self.unread.left, room, PyBUF_WRITE)
        try:
            if self.input is None:
                self.input = Input(self.path)
            size = self.input.read_into(view, patience)
        except EOFError:  # Compressed data that stops short.
            end(self, abruptly=True)
        except Exception as error:  # Each decompressor has its own.
            fail(self, f"cannot be read: {getattr(error, 'strerror', None) or error}")
        else:
            if size is None:
                return False
            self.descriptor = self.input.plain_descriptor()
            self.unread.left += <size_t>size
            self.bytes_read += <size_t>size
            if size == 0:
                end(self, abruptly=self.unread.left > 0)
        return True

    cdef int refill_plain(self) except -1 nogil:
        """The same without the GIL, if bytes can come straight from a file. Its end is left to `refill`."""
        if self.descriptor < 0:
            return False
        cdef size_t room = make_room(self)
        cdef ssize_t size = max(read(self.descriptor, <char*>self.unread.at + self.unread.left, room), 0)
        self.unread.left += size
        self.bytes_read += size
        return size > 0


cdef Py_ssize_t make_room(Reader reader) except -1 nogil:
    """Move what is unread to the front, aligned as it is in the file, since the kernel copies faster so."""
    cdef size_t kept = reader.unread.left, offset = reader.unread.at - reader.buffer.data
    grow(&reader.buffer, PAGE + kept + READ_SIZE)
    cdef uint8_t* front = reader.buffer.data + (reader.bytes_read - kept - <size_t>reader.buffer.data) % PAGE
    if front != reader.buffer.data + offset:
        memmove(front, reader.buffer.data + offset, kept)
    reader.unread = cursor(front, kept)
    return READ_SIZE - reader.bytes_read % PAGE


cdef inline bint has(Reader reader, size_t size) noexcept nogil:
    return reader.unread.left >= size


cdef inline uint16_t u16_at(bint swapped, const uint8_t* at) noexcept nogil:
    return swap16(load16(at)) if swapped else load16(at)


cdef inline uint32_t u32_at(bint swapped, const uint8_t* at) noexcept nogil:
    return swap32(load32(at)) if swapped else load32(at)


cdef inline void fetch_ahead(const uint8_t* at) noexcept nogil:
    """Each record's place depends on the length of the last, so a miss of the first-level cache stalls them all."""
    cdef size_t line
    for line in range(8, 12):
        prefetch(at + 64 * line)


cdef inline Interface* interface_at(Reader reader, size_t index) noexcept nogil:
    if index >= reader.interfaces.size // sizeof(Interface):
        return NULL
    return <Interface*>reader.interfaces.data + index


cdef int fail(Reader reader, str cause) except -1:
    reader.damage = f"{display_name(reader.path)} {cause}"
    reader.finished = True
    return FINISHED


cdef int refuse(Reader reader) except -1:
    reader.is_foreign = reader.format == UNKNOWN
    return fail(reader, "is not a pcap or pcapng file" if reader.position else "is empty")


cdef str place(Reader reader):
    return f"at byte {reader.bytes_read - reader.unread.left:,}, after packet {reader.frame_count:,}"


cdef int damaged(Reader reader, const char* cause) except -1 with gil:
    return fail(reader, f"is damaged {place(reader)}: {cause.decode()}")


cdef int end(Reader reader, bint abruptly) except -1:
    reader.finished = True
    if reader.format == UNKNOWN:
        return refuse(reader)
    if not is_believable(reader):
        return damaged(reader, "a packet's length is impossible")
    if reader.frame_count and not reader.any_link_known:
        return fail(reader, reader.notes.pop().removeprefix(f"{display_name(reader.path)} "))
    if abruptly:
        reader.cut_off = True
        reader.notes.append(f"{display_name(reader.path)} is cut off {place(reader)}")
    return 0


cdef str unknown_link(uint32_t link_type):
    return f"has link type {link_type}, which fastpath cannot decode (see tcpdump.org/linktypes.html)"


cdef int add_interface(
    Reader reader, str name, uint32_t link_type, uint32_t snap_length, uint8_t resolution, int64_t offset
) except -1:
    cdef int finer = <int>resolution - 9
    reader.new_origins += (public(reader.path), name, link_type) not in reader.origins.known
    cdef Interface interface = Interface(
        reader.origins.get(public(reader.path), name, link_type),
        offset,
        10 ** min(abs(<object>finer), 19),
        snap_length,
        resolution,
        link_type in LINK_TYPES,
        False,
    )
    return append(&reader.interfaces, &interface, sizeof(interface))


cdef int read_file_header(Reader reader) except -1 with gil:
    cdef const uint8_t* header = reader.unread.at
    cdef uint32_t order = load32(header + 8)
    if load32(header) == SECTION_HEADER and (order == BYTE_ORDER_MAGIC or swap32(order) == BYTE_ORDER_MAGIC):
        reader.format = PCAPNG
        return 0
    reader.swapped = load32(header) not in PCAP_KINDS
    if u32_at(reader.swapped, header) not in PCAP_KINDS:
        return refuse(reader)
    reader.format, reader.any_link_known = PCAP, True
    resolution, reader.header_size = PCAP_KINDS[u32_at(reader.swapped, header)]
    cdef uint32_t link_type = u32_at(reader.swapped, header + 20) & 0xFFFF  # The rest describes the FCS.
    if link_type not in LINK_TYPES:
        return fail(reader, unknown_link(link_type))
    skip(&reader.unread, 24)
    reader.interfaces.size = 0
    return add_interface(reader, "", link_type, u32_at(reader.swapped, header + 16), resolution, 0)


cdef inline size_t run_of_pcap(Reader reader, Frame* frames, size_t most, int64_t latest, bint swapped) noexcept nogil:
    cdef const Interface* interface = interface_at(reader, 0)
    cdef const Origin* origin = interface.origin
    cdef uint64_t scale = interface.scale, number = reader.frame_count
    cdef size_t largest = largest_frame(interface), header_size = reader.header_size, taken = 0
    cdef Cursor unread = reader.unread
    cdef uint32_t captured, length
    cdef int64_t time
    while taken < most and unread.left >= header_size:
        time = <int64_t>u32_at(swapped, unread.at) * SECOND + u32_at(swapped, unread.at + 4) * scale
        captured, length = u32_at(swapped, unread.at + 8), u32_at(swapped, unread.at + 12)
        if rarely(captured > min(largest, unread.left - header_size) or length > LARGEST_RECORD or time > latest):
            break
        if rarely(captured == 0) and not (length or time):
            break
        if rarely(load32(unread.at + 4) in (0x00040002, 0x04000200)) and is_file_header(unread.at):  # Version 2.4.
            break
        taken += 1
        frames[taken - 1] = Frame(unread.at + header_size, origin, time, number + taken, captured, length)
        skip(&unread, header_size + captured)
        fetch_ahead(unread.at)
    reader.unread = unread
    reader.frame_count += taken
    return taken


cdef inline bint is_file_header(const uint8_t* at) noexcept nogil:
    """As where `cat` has joined two files: the start of a magic number, and version 2.4."""
    cdef bint swapped = at[0] == 0xA1
    return u32_at(swapped, at) >> 16 == 0xA1B2 and u16_at(swapped, at + 4) == 2 and u16_at(swapped, at + 6) == 4


cdef inline size_t largest_frame(const Interface* interface) noexcept nogil:
    return min(max(interface.snap_length, <uint32_t>USUAL_SNAP_LENGTH), <uint32_t>LARGEST_RECORD)


cdef int next_in_pcap(Reader reader, Frame* frame) except -1 nogil:
    while not reader.finished and has(reader, 24) and is_file_header(reader.unread.at):
        read_file_header(reader)
    if reader.finished:
        return FINISHED
    if reader.next_run(frame, 1, INT64_MAX):
        return GOT_FRAME
    if not has(reader, reader.header_size) or is_file_header(reader.unread.at):
        return NEEDS_BYTES
    cdef size_t captured = u32_at(reader.swapped, reader.unread.at + 8)
    cdef size_t length = u32_at(reader.swapped, reader.unread.at + 12)
    if captured > largest_frame(interface_at(reader, 0)) or length > LARGEST_RECORD:
        return damaged(reader, "a packet's length is impossible")
    return damaged(reader, "zeros follow") if has(reader, reader.header_size + captured) else NEEDS_BYTES


cdef bint is_believable(Reader reader) noexcept:
    """Whether a last record that is not all there was cut off, rather than given a wrong length."""
    cdef const uint8_t* at = reader.unread.at
    cdef bint swapped = reader.swapped
    if reader.format == PCAP:
        return reader.unread.left < 16 or u32_at(swapped, at + 8) <= u32_at(swapped, at + 12)
    cdef size_t size
    for size in range(12, reader.unread.left - min(reader.unread.left, <size_t>3), 4):
        if u32_at(swapped, at + size - 4) == size and u32_at(swapped, at + size) == ENHANCED_PACKET:
            return False  # The block really ended here, and another follows it.
    return True


cdef inline int64_t to_nanoseconds(const Interface* interface, uint64_t ticks) noexcept nogil:
    cdef unsigned bits = interface.resolution & 0x7F, excess = max(bits, 34U) - 34
    cdef double estimate = interface.offset * 1e9
    cdef uint64_t whole
    if interface.resolution <= 9:
        estimate += <double>ticks * <int64_t>interface.scale
        ticks *= interface.scale
    elif interface.resolution < 0x80:
        ticks //= interface.scale
        estimate += ticks
    elif bits < 64:
        whole = ticks >> bits
        estimate += whole * 1e9
        ticks = whole * SECOND + (((ticks - (whole << bits)) >> excess) * SECOND >> (bits - excess))
    else:
        return NO_TIME
    return <int64_t>ticks + interface.offset * SECOND if -9.2e18 < estimate < 9.2e18 else NO_TIME


cdef inline bint read_packet_block(Reader reader, uint32_t kind, size_t size, Frame* frame) noexcept nogil:
    """Read the block that is next and whole. False if it does not add up, or is its interface's first."""
    cdef const uint8_t* body = reader.unread.at + 8
    cdef bint swapped = reader.swapped
    cdef const Interface* interface = interface_of(reader, kind)
    if rarely(interface == NULL or not interface.seen or size < (16U if kind == SIMPLE_PACKET else 32U)):
        return False
    frame.origin = interface.origin
    frame.number = reader.frame_count + 1
    if kind == SIMPLE_PACKET:
        frame.data, frame.time, frame.length = body + 4, NO_TIME, u32_at(swapped, body)
        frame.captured = min(<size_t>frame.length, size - 16, <size_t>interface.snap_length or size)
        return True
    frame.time = to_nanoseconds(interface, <uint64_t>u32_at(swapped, body + 4) << 32 | u32_at(swapped, body + 8))
    frame.data, frame.captured, frame.length = body + 20, u32_at(swapped, body + 12), u32_at(swapped, body + 16)
    return frame.captured <= size - 32


cdef inline Interface* interface_of(Reader reader, uint32_t kind) noexcept nogil:
    if kind == ENHANCED_PACKET:
        return interface_at(reader, u32_at(reader.swapped, reader.unread.at + 8))
    return interface_at(reader, u16_at(reader.swapped, reader.unread.at + 8) if kind == OBSOLETE_PACKET else 0)


cdef inline bint is_whole_block(Reader reader, size_t size) noexcept nogil:
    return 12 <= size <= reader.unread.left and u32_at(reader.swapped, reader.unread.at + size - 4) == size


cdef inline size_t run_of_pcapng(Reader reader, Frame* frames, size_t most, int64_t latest) noexcept nogil:
    cdef size_t size, taken = 0
    cdef uint32_t kind
    while taken < most and reader.unread.left >= 12:
        kind, size = u32_at(reader.swapped, reader.unread.at), u32_at(reader.swapped, reader.unread.at + 4)
        if rarely(kind not in (ENHANCED_PACKET, SIMPLE_PACKET, OBSOLETE_PACKET) or not is_whole_block(reader, size)):
            break
        if rarely(not read_packet_block(reader, kind, size, &frames[taken]) or frames[taken].time > latest):
            break
        skip(&reader.unread, size)
        fetch_ahead(reader.unread.at)
        reader.frame_count += 1
        taken += 1
    return taken


cdef int next_in_pcapng(Reader reader, Frame* frame) except -1 nogil:
    cdef uint32_t kind, size
    cdef Interface* interface
    while not run_of_pcapng(reader, frame, 1, INT64_MAX):
        if not has(reader, 12):
            return NEEDS_BYTES
        kind = u32_at(reader.swapped, reader.unread.at)
        if kind == SECTION_HEADER:
            reader.swapped = load32(reader.unread.at + 8) != BYTE_ORDER_MAGIC
            reader.interfaces.size = 0
        size = u32_at(reader.swapped, reader.unread.at + 4)
        if not 12 <= size <= LARGEST_RECORD:
            return damaged(reader, "a block's length is impossible")
        if not has(reader, size):
            return NEEDS_BYTES
        if not is_whole_block(reader, size):
            return damaged(reader, "a block's two lengths differ")
        if kind in (ENHANCED_PACKET, SIMPLE_PACKET, OBSOLETE_PACKET):
            interface = interface_of(reader, kind)
            if interface == NULL:
                return damaged(reader, "a packet is from an interface that was not described")
            if interface.seen:
                return damaged(reader, "a packet is longer than its block")
            note_first_packet(reader, interface)
        elif kind == INTERFACE_DESCRIPTION and read_interface(reader, cursor(reader.unread.at + 8, size - 12)):
            return FINISHED
        else:
            skip(&reader.unread, size)
    return GOT_FRAME


cdef int note_first_packet(Reader reader, Interface* interface) except -1 with gil:
    interface.seen = True
    reader.any_link_known |= interface.known
    note = f"{display_name(reader.path)} {unknown_link(interface.origin.link_type)}"
    if not interface.known and len(reader.notes) < 4 and note not in reader.notes:
        reader.notes.append(note)
    return 0


cdef int read_interface(Reader reader, Cursor body) except -1 with gil:
    cdef const uint8_t* fixed = take(&body, 8)
    cdef const uint8_t* option
    cdef uint16_t code, size
    cdef uint8_t resolution = 6
    cdef int64_t offset = 0
    name = ""
    if fixed == NULL or interface_at(reader, MOST_INTERFACES - 1) != NULL or reader.new_origins >= MOST_INTERFACES:
        return damaged(reader, "an interface's description is too short, or one too many")
    while body.left >= 4:
        option = take(&body, 4)
        code, size = u16_at(reader.swapped, option), u16_at(reader.swapped, option + 2)
        if code == 0 or not skip(&body, (size + 3) & ~3):
            break
        if code == IF_NAME:
            name = option[4:4 + min(size, 256)].partition(b"\0")[0].decode("utf-8", "backslashreplace")
        elif code == IF_TSRESOL and size == 1:
            resolution = option[4]
        elif code == IF_TSOFFSET and size == 8:
            offset = swap64(load64(option + 4)) if reader.swapped else load64(option + 4)
    link_type, snap_length = u16_at(reader.swapped, fixed), u32_at(reader.swapped, fixed + 4)
    return add_interface(reader, name, link_type, snap_length, resolution, offset)
