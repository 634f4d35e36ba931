"""Data sets that came before their template (RFC 7011, 9.3)."""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from fastpath.buffer cimport allocate, append, release, space
from fastpath.intrinsics cimport load64
from fastpath.keyed cimport Entry, buffers_of, key_of, value_of
from fastpath.state.index cimport fetch_slot
from toolkits.network.reassembly.shared cimport Kept, keep_packet, names_size, revive_packet

cdef size_t MOST_BYTES = 256 << 20
cdef int64_t TIMEOUT = 3600_000_000_000  # Twice the slowest usual refresh.
cdef uint64_t FLOWS = 1ULL << 63


cdef struct Serial:
    uint64_t number, zero

cdef struct Held:  # Its entry's buffer has the set's bytes, and then its packet's names.
    Key template
    Set set
    Kept kept
    uint64_t next  # In its queue.

cdef struct Queue:  # The sets that wait for one template.
    uint64_t first, last


@cython.final
cdef class Waiting:
    def __init__(self):
        self.sets = KeyedTable(sizeof(Serial), sizeof(Held), 1, MOST_BYTES)
        self.queues = KeyedTable(sizeof(Key), sizeof(Queue), 0, MOST_BYTES)

    def __dealloc__(self):
        release(&self.woken)

    cdef int hold(self, const Key* template, const Set* s, int64_t now) except -1 nogil:
        self.serial += 1
        look_past(self, self.serial)
        cdef Serial serial = Serial(self.serial, 0)
        cdef Entry* entry = self.sets.touch(&serial, now)
        cdef Held* held = held_in(self, entry)
        cdef uint8_t* data = space(buffers_of(self.sets, entry), s.size + names_size(s.packet))
        held.template, held.set = template[0], s[0]
        held.set.packet, held.set.at, buffers_of(self.sets, entry).size = NULL, NULL, s.size + names_size(s.packet)
        keep_packet(&held.kept, <uint8_t*>memcpy(data, s.at, s.size) + s.size, s.packet)
        self.sets.weigh(entry)
        cdef Queue* queue = <Queue*>value_of(self.queues, self.queues.touch(template, now))
        if queue.first:
            held_in(self, numbered(self, queue.last)).next = self.serial
        queue.first, queue.last = queue.first or self.serial, self.serial
        return 0

    cdef int wake(self, const Key* template, bint options) except -1 nogil:
        cdef Entry* entry = self.queues.find(template)
        if entry == NULL:
            return 0
        cdef uint64_t ranked, number = (<Queue*>value_of(self.queues, entry)).first
        self.queues.remove(entry)
        while number:
            ranked = number if options else number | FLOWS
            append(&self.woken, &ranked, sizeof(ranked))
            number = held_in(self, numbered(self, number)).next
        return 0

    cdef void sort_woken(self) noexcept nogil:
        qsort(self.woken.data, self.woken.size // sizeof(uint64_t), sizeof(uint64_t), descending)

    cdef bint are_options_next(self) noexcept nogil:
        return not load64(self.woken.data + self.woken.size - sizeof(uint64_t)) & FLOWS

    cdef int take_woken(self, Set* s, Arena* arena) except -1 nogil:
        self.woken.size -= sizeof(uint64_t)
        return take_out(self, numbered(self, load64(self.woken.data + self.woken.size) & ~FLOWS), s, arena)

    cdef int64_t next_due(self) noexcept nogil:
        return self.sets.next_expiry(TIMEOUT)

    cdef bint is_overdue(self, int64_t now) noexcept nogil:
        if not self.sets.count or self.woken.size:
            return False
        return self.next_due() <= now or self.sets.over_cap()

    cdef int take_oldest(self, Set* s, Arena* arena) except -1 nogil:
        """Only while none is woken, so that the oldest is the first of its queue."""
        cdef Held* held = held_in(self, self.sets.oldest())
        cdef Entry* queue = self.queues.find(&held.template)
        (<Queue*>value_of(self.queues, queue)).first = held.next
        if not held.next:
            self.queues.remove(queue)
        return take_out(self, self.sets.oldest(), s, arena)


cdef inline Entry* numbered(Waiting waiting, uint64_t number) noexcept nogil:
    cdef Serial serial = Serial(number, 0)
    return waiting.sets.find(&serial)


cdef inline void look_past(Waiting waiting, uint64_t number) noexcept nogil:
    """Sets come and go mostly in order, so the cache miss for a later one can start now."""
    cdef Serial serial = Serial(number + 8, 0)
    fetch_slot(&waiting.sets.index, waiting.sets.hashed(&serial).hash)


cdef inline Held* held_in(Waiting waiting, Entry* entry) noexcept nogil:
    return <Held*>value_of(waiting.sets, entry)


cdef int take_out(Waiting waiting, Entry* entry, Set* s, Arena* arena) except -1 nogil:
    look_past(waiting, (<Serial*>key_of(entry)).number)
    s[0] = held_in(waiting, entry).set
    s.packet = revive_packet(arena, &held_in(waiting, entry).kept, buffers_of(waiting.sets, entry).data + s.size)
    s.at = <uint8_t*>memcpy(allocate(arena, s.size), buffers_of(waiting.sets, entry).data, s.size)
    waiting.sets.remove(entry)
    return 0


cdef int descending(const void* left, const void* right) noexcept nogil:
    return -1 if (<const uint64_t*>left)[0] > (<const uint64_t*>right)[0] else 1
