"""Grouping rows and folding them, a batch at a time, so that cache misses overlap and each fold is one loop."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT64_MAX, INT64_MIN, UINT64_MAX
from libc.string cimport memset

from fastpath.buffer cimport append, copy_padded, release, space
from fastpath.column cimport span
from fastpath.intrinsics cimport leading_zeros, load64, prefetch, rarely, store64
from fastpath.state.heap cimport UNIT, give_block, number_of, release_heap, size_class, take_block
from fastpath.state.index cimport (
    SEED, copy_key, fetch_block, fetch_slot, hash_of, index_bytes, occupy, probe, release_index, resize_index,
)
from fastpath.state.ranks cimport add_ranked, count_ranked, ranked, sort_ranked
from fastpath.windows.fold cimport Additions, Fold
from fastpath.windows.sifting cimport Search, sift


@cython.final
cdef class Panes:
    """The kernel's first inputs are the keys, of `key_types`. Each fold comes with the slot of its first input.

    `grouping` is "one" if a pane's rows all have the same key, "key", or "row" to keep every row apart.
    """

    def __cinit__(self, key_types, folds, str grouping):
        cdef Fold fold
        self.grouping = {"one": ALL_IN_ONE, "key": BY_KEY, "row": EACH_ROW}[grouping]
        self.packer = Packer(key_types, self.grouping != EACH_ROW)
        self.folds = tuple(each for each, _ in folds)
        self.each_fold, self.fold_count = <void**>PySequence_Fast_ITEMS(self.folds), len(self.folds)
        self.plain_folds = True
        for fold, slot in folds:
            fold.slot, fold.offset = slot, self.states_size
            self.states_size += fold.size
            self.plain_folds &= fold.plain

    def __dealloc__(self):
        release_heap(&self.panes)
        release_heap(&self.groups)
        release(&self.pending_rows)
        release(&self.pending_panes)
        release(&self.found)
        release(&self.misses)
        release(&self.scratch)

    def clear(self):
        """Give back all that is held, as when a run is abandoned."""
        cdef size_t number
        self.pending = 0
        for number in range(1, self.panes.top + 1, sizeof(Pane) // 8):
            if pane_at(self, number).order:
                self.discard(number)
        release_heap(&self.panes)
        release_heap(&self.groups)

    cdef int begin(self, const Column* inputs, size_t rows, const uint64_t* orders, Column* saved) except -1 nogil:
        """If there is a column of `saved` groups, each row is one of those."""
        cdef size_t index
        self.inputs, self.orders, self.saved = inputs, orders, saved
        self.keys = self.packer.pack(inputs, rows) if self.packer.like.count else NULL
        for index in range(0 if saved else self.fold_count):
            (<Fold>self.each_fold[index]).begin(inputs + (<Fold>self.each_fold[index]).slot, rows)
        return 0

    cdef uint32_t create(self) except 0 nogil:
        cdef uint32_t number = take_block(&self.panes, sizeof(Pane))
        cdef Pane* pane = <Pane*>memset(pane_at(self, number), 0, sizeof(Pane))
        pane.order, pane.start, pane.end = UINT64_MAX, INT64_MAX, INT64_MIN
        pane.grouping = self.grouping
        if self.grouping == BY_KEY:  # It is likely to have as many groups as the last.
            enlarge(self, pane, max(self.expected_slots, <size_t>8))
            self.expected_slots = 0
        return number

    cdef uint32_t create_shared(self) except 0 nogil:
        cdef uint32_t number = self.create()
        if self.grouping == ALL_IN_ONE and self.packer.like.count:
            pane_at(self, number).grouping = BY_KEY
            enlarge(self, pane_at(self, number), 8)
        return number

    cdef int add(self, uint32_t pane, size_t first, size_t count) except -1 nogil:
        cdef uint32_t* rows = <uint32_t*>space(&self.pending_rows, 4 * (self.pending + count)) + self.pending
        cdef uint32_t* panes = <uint32_t*>space(&self.pending_panes, 4 * (self.pending + count)) + self.pending
        cdef uint32_t index
        for index in range(<uint32_t>count):
            rows[index], panes[index] = <uint32_t>first + index, pane
        self.pending += count
        pane_at(self, pane).order = min(pane_at(self, pane).order, self.orders[first])
        pane_at(self, pane).records += count
        return 0

    cdef int settle(self) except -1 nogil:
        if not self.pending:
            return 0
        cdef uint8_t** groups = <uint8_t**>space(&self.found, self.pending * sizeof(void*))
        cdef Additions additions = Additions(self.pending, <uint32_t*>self.pending_rows.data, groups, self.orders)
        cdef size_t index
        self.pending = 0
        find_groups(self, additions, <uint32_t*>self.pending_panes.data)
        for index in range(additions.count):  # Only now, since the heap may have moved.
            groups[index] = <uint8_t*>(group_at(self, <size_t>groups[index]) + 1)
        if self.saved:
            return absorb_saved(self, additions)
        for index in range(self.fold_count):
            (<Fold>self.each_fold[index]).add(additions, self.inputs + (<Fold>self.each_fold[index]).slot)
        return 0

    cdef int merge(self, uint32_t number, uint32_t other, const Packed* only=NULL) except -1 nogil:
        """Add a copy of another pane's groups, or of the one with the key `only`."""
        if self.pending:
            self.settle()
        cdef Pane* pane = pane_at(self, number)
        cdef const Pane* source = pane_at(self, other)
        cdef uint32_t group = source.first
        pane.start, pane.end = min(pane.start, source.start), max(pane.end, source.end)
        pane.order, pane.records = min(pane.order, source.order), pane.records + source.records
        pane.unsorted |= source.unsorted | (pane.first != 0 and self.grouping != ALL_IN_ONE)
        if only and self.grouping == BY_KEY:
            group = <uint32_t>probe(&source.index, key_in(self, group_at(self, 0)), only[0])[0]
            return merge_group(self, pane, group) if group else 0
        if source.index.count > CACHED_GROUPS:
            return merge_many(self, pane, source)
        while group:
            merge_group(self, pane, group)
            group = group_at(self, group).next
        return 0

    cdef int discard(self, uint32_t number) except -1 nogil:
        if self.pending:
            self.settle()
        cdef Pane* pane = pane_at(self, number)
        cdef Group* group
        while pane.first:
            group = group_at(self, pane.first)
            pane.first = group.next
            self.forget(group)
        if pane.index.slots:
            self.index_size -= index_bytes(&pane.index)
            release_index(&pane.index)
        pane.order = 0
        give_block(&self.panes, number, sizeof(Pane))
        return 0

    cdef int fill(self, uint32_t pane) except -1 nogil:
        self.settle()
        return 0 if pane_at(self, pane).first else create_group(self, pane_at(self, pane), Packed(NULL, 0, 0), 0) > 0

    cdef int sort(self, uint32_t number) except -1 nogil:
        cdef Pane* pane = pane_at(self, number)
        cdef uint32_t group = pane.first
        cdef size_t index
        self.scratch.size, pane.unsorted = 0, False
        while group:
            add_ranked(&self.scratch, group_at(self, group).order, 0, group)
            group = group_at(self, group).next
        sort_ranked(&self.scratch)
        for index in reversed(range(count_ranked(&self.scratch))):
            group_at(self, ranked(&self.scratch, index).item).next = group
            group = ranked(&self.scratch, index).item
        pane.first = group
        return 0

    cdef int save(self, Group* group, Buffer* out) except -1 nogil:
        cdef size_t index
        append(out, &group.order, 8)
        for index in range(self.fold_count):
            (<Fold>self.each_fold[index]).save(<uint8_t*>(group + 1) + (<Fold>self.each_fold[index]).offset, out)
        return 0

    cdef void forget(self, Group* group) noexcept nogil:
        cdef size_t index
        for index in range(0 if self.plain_folds else self.fold_count):
            if not (<Fold>self.each_fold[index]).plain:
                (<Fold>self.each_fold[index]).forget(<uint8_t*>(group + 1) + (<Fold>self.each_fold[index]).offset)
        give_block(&self.groups, number_of(&self.groups, group), sizeof(Group) + self.states_size + group.key_size)

    cdef size_t size(self) noexcept nogil:
        cdef size_t index, size = self.panes.used + self.groups.used + self.index_size
        for index in range(self.fold_count):
            size += (<Fold>self.each_fold[index]).held
        return size


cdef int enlarge(Panes self, Pane* pane, size_t slots) except -1 nogil:
    cdef size_t before = index_bytes(&pane.index)
    resize_index(&pane.index, slots)
    self.index_size += index_bytes(&pane.index) - before
    return 0


cdef inline uint32_t create_group(Panes self, Pane* pane, Packed key, uint64_t order) except 0 nogil:
    cdef uint32_t number = take_block(&self.groups, sizeof(Group) + self.states_size + key.size)
    cdef Group* group = group_at(self, number)
    cdef size_t at
    cdef size_t units = (sizeof(Group) + self.states_size + key.size) // UNIT
    prefetch(group_at(self, self.groups.spare[size_class(&units)]))  # The next of this size, which has gone cold.
    group[0] = Group(0, key.size, order)
    for at in range(0, self.states_size, 8):
        store64(<uint8_t*>(group + 1) + at, 0)
    copy_key(key_in(self, group), key)
    if pane.first:
        group_at(self, pane.last).next = number
    else:
        pane.first = number
    pane.last = number
    return number


cdef uint32_t insert_group(Panes self, Pane* pane, uint64_t* slot, Packed key, uint64_t order) except 0 nogil:
    cdef uint32_t number = create_group(self, pane, key, order)
    cdef size_t slots = <size_t>pane.index.mask + 1
    occupy(&pane.index, slot, key.hash, number)
    if rarely(pane.index.count * <size_t>(8 if 16 < pane.index.count < CACHED_GROUPS else 2) >= slots):
        enlarge(self, pane, 2 * slots)  # While it is in cache, a collision costs more than an empty slot does.
    self.expected_slots = <size_t>2 << (64 - leading_zeros(pane.index.count))
    return number


cdef inline uint32_t group_for(Panes self, Pane* pane, Packed key, uint64_t order) except 0 nogil:
    cdef uint64_t* slot
    if pane.grouping == BY_KEY:
        slot = probe(&pane.index, key_in(self, group_at(self, 0)), key)
        return <uint32_t>slot[0] if slot[0] else insert_group(self, pane, slot, key, order)
    return pane.first if pane.first and self.grouping == ALL_IN_ONE else create_group(self, pane, key, order)


cdef int find_groups(Panes self, Additions additions, const uint32_t* panes) except -1 nogil:
    """Puts their numbers where the pointers belong."""
    cdef uint32_t* rest = <uint32_t*>space(&self.misses, 4 * additions.count)
    cdef bint sifts = self.grouping == BY_KEY and self.groups.used > sizeof(Group) + self.states_size
    cdef size_t step, index
    cdef Packed key
    for step in range(find_known(self, additions, panes, rest) if sifts else additions.count):
        index = rest[step] if sifts else step
        key = self.keys[additions.rows[index]] if self.keys else Packed(NULL, 0, 0)
        additions.groups[index] = <uint8_t*><size_t>group_for(
            self, pane_at(self, panes[index]), key, additions.orders[additions.rows[index]]
        )
    return 0


cdef size_t find_known(Panes self, Additions additions, const uint32_t* panes, uint32_t* rest) noexcept nogil:
    """Those in the first two slots for their key. It lists the others in `rest`, and returns how many they are."""
    cdef Search search = Search(
        self.keys, additions.rows, panes, self.panes.base, key_in(self, group_at(self, 0)), <size_t*>additions.groups,
        pane_at(self, panes[0]).index,
    )
    cdef uint32_t index, strays = 0, first = additions.rows[0]
    for index in range(<uint32_t>additions.count):
        strays |= (panes[index] ^ panes[0]) | ((additions.rows[index] - index) ^ first)
    if strays:
        return sift(search, additions.count, rest, False)
    search.keys += first
    return sift(search, additions.count, rest, True)


cdef int absorb_saved(Panes self, Additions additions) except -1 nogil:
    cdef const uint8_t* saved
    cdef Group* group
    cdef size_t index, each
    for index in range(additions.count):
        group, saved = <Group*>additions.groups[index] - 1, span(self.saved, additions.rows[index]).at
        group.order, saved = min(group.order, load64(saved)), saved + 8
        pane_at(self, (<uint32_t*>self.pending_panes.data)[index]).unsorted = True
        for each in range(self.fold_count):
            saved = (<Fold>self.each_fold[each]).absorb(
                additions.groups[index] + (<Fold>self.each_fold[each]).offset, saved
            )
    return 0


cdef inline uint32_t rehash(Panes self, uint32_t number) noexcept nogil:
    return hash_of(SEED, key_in(self, group_at(self, number)), group_at(self, number).key_size)


cdef int merge_many(Panes self, Pane* pane, const Pane* source) except -1 nogil:
    cdef uint32_t group = source.first, near = group, far = group
    cdef size_t step = 0
    if pane.index.mask < source.index.mask:
        enlarge(self, pane, <size_t>source.index.mask + 1)
    while group:
        if far:
            fetch_slot(&pane.index, rehash(self, far))
            far = group_at(self, far).next
        if near and step >= 8:
            fetch_block(&pane.index, self.groups.base, rehash(self, near))
            near = group_at(self, near).next
        if step >= 16:
            merge_group(self, pane, group)
            group = group_at(self, group).next
        step += 1
    return 0


cdef inline int merge_group(Panes self, Pane* pane, uint32_t number) except -1 nogil:
    cdef Group* source = group_at(self, number)
    cdef Packed key = Packed(NULL, source.key_size, 0)
    cdef uint32_t last = pane.last, found = pane.first
    cdef size_t index
    cdef void* fold
    cdef uint8_t* state
    if not (found and self.grouping == ALL_IN_ONE):
        self.scratch.size = 0
        if key.size:  # A copy, since a new group may move the heap.
            key.at, key.hash = space(&self.scratch, key.size), rehash(self, number)
            copy_padded(self.scratch.data, key_in(self, source), key.size)
        found = group_for(self, pane, key, source.order)
    cdef Group* group = group_at(self, found)
    source = group_at(self, number)
    group.order = min(group.order, source.order)
    if pane.last != last and self.plain_folds:
        for index in range(0, self.states_size, 8):
            store64(<uint8_t*>(group + 1) + index, load64(<uint8_t*>(source + 1) + index))
        return 0
    for index in range(self.fold_count):
        fold, self.scratch.size = self.each_fold[index], 0
        state = <uint8_t*>(source + 1) + (<Fold>fold).offset
        if not (<Fold>fold).plain:
            (<Fold>fold).save(state, &self.scratch)
            state = self.scratch.data
        (<Fold>fold).absorb(<uint8_t*>(group + 1) + (<Fold>fold).offset, state)
    return 0
