"""From addresses to entries: first by recent address, then by known prefix, and only then by the database.

The database's tree takes one bit at a time. The trie of known prefixes takes 16 and then 4, each level in
one cache line. It is filled as addresses arrive, so traffic pays only for the part that it uses.
Which rows hit, and where a walk ends, is unpredictable: the loops sort rows into lists without jumping.
"""

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memset
from posix.stdlib cimport posix_memalign

from fastpath.buffer cimport PADDING, add_zeros, grow, release
from fastpath.intrinsics cimport fold_multiply, load64, prefetch, rarely
from toolkits.network.geoip.decoder cimport Section
from toolkits.network.geoip.tree cimport Nodes, Walk, bits_at, first_bits, record_offset

import os

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL

cdef enum:
    ROOT_BITS = 16
    LEVEL_BITS = 4
    USUAL_TRIE_BYTES = 8 << 20
    SPARE_BYTES = 2 << 20  # For the chunk that goes beyond a limit.
    # Beyond any of these, the cache starts afresh.
    MOST_RECORDS = 1 << 19
    MOST_ENTRY_BYTES = 24 << 20
    MOST_TRIE_BYTES = 24 << 20


cdef int reserve(Buffer* buffer, size_t size) except -1 nogil:
    """Give an empty buffer address space that starts on a cache line. Memory is taken only once it is touched."""
    if posix_memalign(<void**>&buffer.data, ENTRY_ALIGNMENT, size + PADDING):
        raise MemoryError()
    buffer.capacity = size
    return 0


cdef inline Recent recent_of(const uint8_t* address, uint32_t answer) noexcept nogil:
    return Recent(load64(address), load64(address + 8), answer)


cdef inline size_t recent_place(Recent key) noexcept nogil:
    return (key.first_half * GOLDEN ^ key.second_half) * GOLDEN >> (64 - RECENT_BITS)


@cython.final
cdef class Cache:
    def __cinit__(self, Database database not None, fields):
        self.database = database
        self.extractor = Extractor(database, fields)
        self.seed = int.from_bytes(os.urandom(8))
        grow(&self.trie, USUAL_TRIE_BYTES)
        reserve(&self.extractor.entries, MOST_ENTRY_BYTES + SPARE_BYTES)
        self.forget()

    def __dealloc__(self):
        release(&self.trie)
        release(&self.decoded)

    cdef int forget(self) except -1 nogil:
        self.trie.size = self.decoded.size = self.used = self.extractor.entries.size = 0
        memset(self.recent, 0, sizeof(self.recent))
        self.recent[0].second_half = 1  # Or else the address `::`, whose place this is, would seem known.
        add_zeros(&self.trie, sizeof(uint32_t) * 2 << ROOT_BITS)  # IPv6, and then IPv4.
        self.resize(4 * CHUNK)
        self.extractor.add_blank()
        return 0

    cdef int resolve(self, const uint8_t* addresses, const uint8_t* valid, size_t count) except -1 nogil:
        """Fill `answers` for up to CHUNK rows."""
        cdef uint32_t[CHUNK] strangers, unknown
        cdef size_t row, index, stranger_count = 0, unknown_count = 0
        cdef const Recent* recent
        cdef uint32_t present
        cdef Recent key
        if rarely(
            self.used > MOST_RECORDS - CHUNK
            or self.extractor.entries.size > MOST_ENTRY_BYTES
            or self.trie.size > MOST_TRIE_BYTES
        ):
            self.forget()
        for row in range(count):
            key, present = recent_of(addresses + 16 * row, 0), valid[row]
            recent = &self.recent[recent_place(key)]
            self.answers[row] = recent.answer & -present
            strangers[stranger_count] = row
            stranger_count += present & (
                (recent.first_half ^ key.first_half | recent.second_half ^ key.second_half) != 0
            )
        self.recall(addresses, strangers, stranger_count)
        for index in range(stranger_count):
            row = unknown[unknown_count] = strangers[index]
            unknown_count += self.answers[row] == 0
            prefetch(self.extractor.entries.data + entry_of(self.answers[row]))
        self.learn(addresses, unknown, unknown_count)
        for row in strangers[:stranger_count]:
            key = recent_of(addresses + 16 * row, self.answers[row])
            self.recent[recent_place(key)] = key
        return 0

    cdef void recall(self, const uint8_t* addresses, const uint32_t* rows, size_t count) noexcept nogil:
        """Answer rows from the trie, or with 0. They go down a level together, so that misses overlap."""
        cdef const uint32_t* slots = <const uint32_t*>self.trie.data
        cdef size_t index, kept, length = ROOT_BITS
        cdef Walk[CHUNK] walks
        cdef Walk walk
        cdef uint32_t slot, goes_on
        for index in range(count):
            walks[index] = first_bits(addresses + 16 * rows[index], ROOT_BITS, rows[index])
            prefetch(slots + walks[index].node)
        while count:
            for index in range(count if length == 64 else 0):
                walks[index].bits = bits_at(addresses + 16 * walks[index].index, 64)
            kept = 0
            for index in range(count):
                walk = walks[index]
                slot = self.answers[walk.index] = slots[walk.node]
                walk.node = slot + (walk.bits >> (64 - LEVEL_BITS))
                walks[kept] = Walk(walk.bits << LEVEL_BITS, walk.node, walk.index)
                goes_on = <int32_t>slot > 0  # Neither unknown nor an answer.
                prefetch(slots + (walk.node & -goes_on))
                kept += goes_on
            count, length = kept, length + LEVEL_BITS

    cdef int learn(self, const uint8_t* addresses, const uint32_t* rows, size_t count) except -1 nogil:
        """Answer rows from the database. Each pass prefetches what the next one reads."""
        cdef uint32_t[CHUNK] links
        cdef uint8_t[CHUNK] lengths
        cdef size_t[CHUNK] records
        cdef const Section* data = &self.database.data
        cdef Nodes nodes = self.database.nodes
        cdef Decoded* known
        cdef size_t index, new = 0
        if 2 * (self.used + count) > self.mask + 1:
            self.resize(2 * (self.mask + 1))
        self.database.search(addresses, rows, count, links, lengths)
        for index in range(count):
            prefetch(self.home(links[index]))
        for index in range(count):
            if links[index] != nodes.count and not self.place(links[index]).link:
                records[new] = record_offset(nodes, links[index])
                prefetch(data.at + records[new])
                prefetch(data.at + records[new] + 64)
                new += 1
        for index in range(new):
            self.extractor.paths.warm(data, records[index])
        for index in range(count):
            known = self.place(links[index])
            if links[index] != nodes.count and not known.link:
                known.entry = self.extractor.add(links[index])
                known.link = links[index]
                self.used += 1
            prefetch(self.extractor.entries.data + known.entry)
            self.answers[rows[index]] = ANSWER | known.entry // ENTRY_ALIGNMENT << 8 | lengths[index]
            self.remember(addresses + 16 * rows[index], self.answers[rows[index]])
        return 0

    cdef int remember(self, const uint8_t* address, uint32_t answer) except -1 nogil:
        """Set all the slots that the answer's prefix covers, adding the levels that lead to them."""
        cdef Walk walk = first_bits(address, ROOT_BITS, 0)
        cdef size_t span, slot = walk.node, length = ROOT_BITS
        cdef uint32_t* slots = <uint32_t*>self.trie.data
        while length < length_of(answer):
            if not slots[slot]:
                slots[slot] = self.trie.size // sizeof(uint32_t)
                add_zeros(&self.trie, sizeof(uint32_t) << LEVEL_BITS)
                slots = <uint32_t*>self.trie.data
            slot = slots[slot] + (bits_at(address, length) >> (64 - LEVEL_BITS))
            length += LEVEL_BITS
        if not slots[slot]:
            span = 1 << (length - length_of(answer))
            slots += slot & -span
            for slot in range(span):
                slots[slot] = answer
        return 0

    cdef inline Decoded* home(self, uint32_t link) noexcept nogil:
        return <Decoded*>self.decoded.data + (fold_multiply(link ^ self.seed, GOLDEN) & self.mask)

    cdef inline Decoded* place(self, uint32_t link) noexcept nogil:
        """Where a link is, or else where it belongs."""
        cdef Decoded* places = <Decoded*>self.decoded.data
        cdef Decoded* place = self.home(link)
        while place.link != link and place.link:
            place = places + ((place - places + 1) & self.mask)
        return place

    cdef int resize(self, size_t places) except -1 nogil:
        cdef Buffer old = self.decoded, new = Buffer(NULL, 0, 0)
        cdef const Decoded* kept = <const Decoded*>old.data
        cdef size_t index
        add_zeros(&new, places * sizeof(Decoded))
        self.decoded, self.mask = new, places - 1
        for index in range(old.size // sizeof(Decoded)):
            if kept[index].link:
                self.place(kept[index].link)[0] = kept[index]
        release(&old)
        return 0
