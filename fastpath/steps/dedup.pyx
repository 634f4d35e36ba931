"""Finds the rows that repeat a key."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from fastpath.buffer cimport Buffer, release, space
from fastpath.column cimport Column
from fastpath.intrinsics cimport rarely
from fastpath.kernel cimport FILTERED, USED, Batch, Counter, Side, Table, count, later, send_to, wanted
from fastpath.keyed cimport Entry, KeyedTable, key_of, look_ahead, numbered, value_of
from fastpath.state.index cimport Packed, probe
from fastpath.state.packing cimport Packer
from fastpath.state.pages cimport large_zeros
from fastpath.state.ranks cimport rank_of
from fastpath.state.snapshot cimport Snapshot
from fastpath.steps.picks cimport emit_many, emit_picked
from fastpath.steps.spanning cimport COUNT, DELTA, FOREVER, Place, Spanning

from fastpath.errors import FastpathError
from fastpath.keys import Key

cdef size_t CACHED_KEYS = 8192
cdef size_t NEAR = 1 << 24  # So many integers around the first need only a bit each, if there is no span.


cdef inline bint set_bit(uint64_t* bits, size_t bit) noexcept nogil:
    """Returns whether it was clear."""
    if bits[bit // 64] >> bit % 64 & 1:
        return False
    bits[bit // 64] |= 1ULL << bit % 64
    return True


@cython.final
cdef class Dedup(Spanning):
    """Passes the first row with each value of the `keys`. At its cap it `evicts` the idlest key, or else fails."""

    cdef KeyedTable seen
    cdef Packer packer
    cdef list fields
    cdef bint refresh, evicts
    cdef Side duplicates
    cdef Counter forgotten
    cdef Buffer repeats
    cdef bint has_bits
    cdef uint64_t* bits
    cdef uint64_t first_bit

    def __init__(self, keys, str measure, span, bint resets, bint refresh, bint evicts, size_t most_bytes):
        cdef Table table = Table("derives", stateful=True)
        for field in keys:
            table.reads(field.name)
        super().__init__(table, measure, span, resets)
        self.fields, self.packer = list(keys), Packer([field.type for field in keys], True)
        self.seen = KeyedTable(0, 0 if self.measure == FOREVER else sizeof(Place), 0, most_bytes)
        self.refresh, self.evicts = refresh, evicts
        is_integer = len(keys) == 1 and keys[0].type.kind in ("int", "uint", "code")
        self.has_bits = is_integer and self.measure == FOREVER and not resets and most_bytes > NEAR
        self.duplicates = table.side("duplicates", True)
        self.forgotten = table.counter("keys_forgotten", "keys that dedup forgot early, at its cap")

    def __dealloc__(self):
        release(&self.repeats)
        free(self.bits)

    def keys(self):
        # Equal floats and lists can have different bytes, and so different workers.
        names = tuple(field.name for field in self.fields if field.type.kind not in ("float", "list", "struct"))
        return [Key("the key of dedup", names)] if names and self.measure != COUNT else ()

    def close(self, commit):
        self.seen = None

    def persist(self, Snapshot s not None):
        cdef size_t first = 0, end = NEAR // 64 if self.bits and not s.loading else 0
        cdef bint has_begun = self.bits != NULL
        s.begin("dedup", 1)
        Spanning.persist(self, s)
        s.expect_types("keys of", self.packer.like.types)
        self.seen.persist(s)
        s.flag(&self.has_bits)
        s.flag(&has_begun)
        if not has_begun:
            return
        if s.loading:
            free(self.bits)
            self.bits = <uint64_t*>large_zeros(NEAR // 8)
        while first < end and not self.bits[first]:
            first += 1
        while first < end and not self.bits[end - 1]:
            end -= 1
        s.u64(&self.first_bit)
        s.size(&first)
        s.size(&end)
        s.check(first <= end <= NEAR // 64)
        s.raw(self.bits + first, 8 * (end - first))

    cdef int process(self, Batch* batch) except -1 nogil:
        if batch.next:
            send_to(batch, self.duplicates)
            return emit_picked(batch, <uint32_t*>self.repeats.data, self.repeats.size // 4)
        self.repeats.size = 0
        cdef uint32_t* firsts = emit_many(batch, batch.rows)
        cdef uint32_t* repeats = <uint32_t*>space(&self.repeats, 4 * batch.rows)
        cdef size_t rows = batch.rows, passed = 0
        cdef size_t row = self.sift_near(batch, firsts, repeats, &passed) if self.has_bits else 0
        if row < rows:
            passed = self.sift(batch, firsts, repeats, row, passed)
        batch.emitted, batch.next, self.repeats.size = passed, rows, 4 * (rows - passed)
        batch.again = passed < rows and wanted(batch, self.duplicates)
        count(batch, USED, passed)
        count(batch, FILTERED, rows - passed)
        return 0

    cdef Py_ssize_t sift_near(self, Batch* batch, uint32_t* firsts, uint32_t* repeats, size_t* passed) except -1 nogil:
        """As far as the keys have bits. Returns the first row that it leaves."""
        cdef Column keys = batch.columns[0]
        if self.bits == NULL:
            self.bits, self.first_bit = <uint64_t*>large_zeros(NEAR // 8), rank_of(&keys, 0) - NEAR // 2
        cdef uint64_t* bits = self.bits
        cdef uint64_t bit, first_bit = self.first_bit
        cdef size_t row = 0, found = 0, rows = batch.rows
        while row < rows:
            bit = rank_of(&keys, row) - first_bit
            if rarely(bit >= NEAR or not keys.valid[row]):
                break
            firsts[found] = repeats[row - found] = row
            found += set_bit(bits, bit)
            row += 1
        passed[0] = found
        return row

    cdef Py_ssize_t sift(
        self, Batch* batch, uint32_t* firsts, uint32_t* repeats, size_t first, size_t passed
    ) except -1 nogil:
        """The rows from `first` on. Returns how many have then passed."""
        cdef const Packed* keys = self.packer.pack(batch.columns, batch.rows)
        cdef const Place* places = self.locate(batch) if self.measure != FOREVER else <const Place*>NULL
        cdef size_t row, number, rows = batch.rows
        cdef uint64_t bit
        cdef bint passes, is_large = self.seen.count > CACHED_KEYS
        if places:
            self.expire(places.now)
        for row in range(first, rows):
            firsts[passed] = repeats[row - passed] = row
            if self.has_bits and batch.columns.valid[row]:
                bit = rank_of(batch.columns, row) - self.first_bit
                if bit < NEAR:
                    passed += set_bit(self.bits, bit)
                    continue
            if is_large:
                look_ahead(self.seen, keys, row, rows)
            number = <uint32_t>probe(&self.seen.index, self.seen.heap.base + sizeof(Entry), keys[row])[0]
            if number:
                passes = places and self.is_far(<Place*>value_of(self.seen, numbered(self.seen, number)), places[row])
            else:
                passes = True
                self.remember(batch, keys[row], places + row if places else places)
            passed += passes
        return passed

    cdef inline bint has_lapsed(self, int64_t active, int64_t now) noexcept nogil:
        """No row that is on time can be near it. The values of a delta can always come back."""
        return self.measure != DELTA and later(active, self.span) < now

    cdef inline bint is_far(self, Place* last, Place place) noexcept nogil:
        """Also moves `last`, whose `now` is when the key was last active."""
        cdef bint far = self.has_lapsed(last.now, place.now)  # So it does not matter when `expire` runs.
        if place.known and last.known:
            far |= place.at > self.reach(last.at) or last.at > self.reach(place.at)
        if far or not last.known:
            last[0] = Place(place.at, max(place.at, place.now), place.known)
        elif self.refresh and place.known:
            last.at = place.at if self.measure == DELTA else max(last.at, place.at)
            last.now = max(last.at, place.now)
        return far

    cdef int remember(self, Batch* batch, Packed key, const Place* place) except -1 nogil:
        cdef Entry* entry = self.seen.touch_packed(key, max(place.at, place.now) if place else 0)
        if place:
            (<Place*>value_of(self.seen, entry))[0] = Place(place.at, entry.touched, place.known)
        if place and self.seen.over_cap():
            self.expire(place.now)
        while rarely(self.seen.over_cap()) and self.seen.count > 1:
            self.evict(batch)
        return 0

    cdef int expire(self, int64_t now) except -1 nogil:
        while self.seen.count and self.has_lapsed(self.seen.oldest().touched, now):
            self.remove_or_requeue(self.seen.oldest())
        return 0

    cdef int remove_or_requeue(self, Entry* entry) except -1 nogil:
        """A repeat leaves its key's place in the queue as it is, which is quicker. Returns whether it went."""
        cdef int64_t active = entry.touched if self.measure == FOREVER else (<Place*>value_of(self.seen, entry)).now
        if active == entry.touched:
            self.seen.remove(entry)
            return True
        self.seen.touch_packed(Packed(key_of(entry), entry.key_size, entry.hash), active)
        return False

    cdef int evict(self, Batch* batch) except -1 nogil:
        if not batch.counters[self.forgotten]:
            with gil:
                full = f"{self.seen.count:,} keys fill dedup's cap of {self.seen.most_bytes:,} bytes"
                if not self.evicts:
                    raise FastpathError(f"{full}: shorten its span, or raise max_bytes")
                self.notes.append(f"{full}, so it forgets the oldest early, and some repeats may pass")
        while not self.remove_or_requeue(self.seen.oldest()):
            pass
        count(batch, self.forgotten, 1)
        return 0

    cdef int on_marker(self, Batch* batch) except -1 nogil:
        while self.resets and self.seen.count:
            self.seen.remove(self.seen.oldest())
        return 0
