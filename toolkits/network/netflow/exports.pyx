"""Matches sets with what their exporters said earlier, and passes on those that can be decoded."""

from libc.stdint cimport INT64_MAX, int64_t, uint16_t

from fastpath.buffer cimport Arena, Buffer, release, release_arena, reset_arena, space
from fastpath.cursor cimport Cursor, be16, be16_at, cursor
from fastpath.kernel cimport (
    FILTERED, HELD, USED, Batch, Counter, Kernel, Slot, Table, column, count, emit, make_room, more_input,
    settle,
)
from fastpath.state.snapshot cimport Snapshot
from toolkits.network.netflow cimport layout as role, sets as st
from toolkits.network.netflow.layout cimport Layout, Run, emits_runs, find_roles, flatten, has, read_template, runs
from toolkits.network.netflow.memory cimport ANY_PORT, OWN, TEMPLATE, Key, Memory, key_for, speaker_of
from toolkits.network.netflow.options cimport find_rates, find_uptime, learn_options
from toolkits.network.netflow.sessions cimport Session, Sessions
from toolkits.network.netflow.sets cimport Set, body, reads_sets, sets
from toolkits.network.netflow.waiting cimport Waiting
from toolkits.network.packet cimport emits_packets, packets

cdef size_t BATCH_BYTES = 1 << 20  # Of copies.
cdef size_t FREE_CHORES = 8, BYTES_PER_CHORE = 32
cdef size_t TINY_FLOW = 4, TINY_OPTION = 6  # Records of fewer bytes are chores.
cdef size_t TINY_SET = 12  # And so is holding a smaller set. A NAT's log may have a set for each record of that size.
cdef bytes V5_TEMPLATE = b"".join([number.to_bytes(2) for number in (
    20, 8, 4, 12, 4, 15, 4, 10, 2, 14, 2, 2, 4, 1, 4, 22, 4, 21, 4, 7, 2, 11, 2, 210, 1, 6, 1, 4, 1, 5, 1,
    16, 2, 17, 2, 9, 1, 13, 1, 210, 2,
)])
cdef Cursor v5_template = cursor(V5_TEMPLATE, len(V5_TEMPLATE))
cdef Buffer v5_layout
cdef const Layout* V5_LAYOUT = read_template(&v5_template, st.V9, False, &v5_layout)
find_roles(<Layout*>V5_LAYOUT)

cdef enum Wanted:
    FLOWS, OPTIONS, COUNTERS

cdef struct Offer:  # A template in a set.
    Key own, shared
    Cursor template
    bint usable


cdef class Exports(Kernel):
    """Steps below read `memory` through the runs, so while a batch has any, it keeps its layouts and names."""

    cdef readonly Memory memory
    cdef readonly Sessions sessions
    cdef Waiting waiting
    cdef Session* session  # Of the current datagram, once it has been looked up.
    cdef Wanted wanted
    cdef bint releasing  # Woken sets are passed on before the current one counts as taken.
    cdef size_t chores  # So far in the current datagram.
    cdef Slot input, packets, runs
    cdef Counter bad_set, bad_template, cut_set, no_template, no_room, evicted, unrated, too_costly
    cdef Arena arena
    cdef Buffer scratch, offers
    cdef Run unwanted

    def __init__(self, str records, given_rates, int64_t lifetime):
        cdef Table table = Table("replaces", stateful=True)
        super().__init__(table)
        self.input, self.packets, self.runs = reads_sets(table), emits_packets(table), emits_runs(table)
        self.bad_set = table.counter("bad_set", "malformed sets", "dropped")
        self.bad_template = table.counter("bad_template", "sets with an unusable template", "dropped")
        self.cut_set = table.counter("cut_set", "sets that the snap length cut", "dropped")
        self.no_template = table.counter("no_template", "sets whose template never came", "dropped")
        self.no_room = table.counter("evicted_sets", "sets without a template, at the memory cap", "dropped")
        self.too_costly = table.counter("too_costly", "sets that cost far more than their size warrants", "dropped")
        self.evicted = table.counter("evicted_templates", "templates and rates, at the memory cap", "missed")
        self.unrated = table.counter("no_sampling_rate", "flows with no known sampling rate")
        self.wanted = {"flows": FLOWS, "options": OPTIONS, "counters": COUNTERS}[records]
        self.memory, self.sessions, self.waiting = Memory(lifetime), Sessions(table, given_rates), Waiting()

    def __dealloc__(self):
        release_arena(&self.arena)
        release(&self.scratch)
        release(&self.offers)

    def persist(self, Snapshot s not None):
        """A batch ends with a whole datagram, so no session is in hand, and no set is woken."""
        s.begin("flow export", 1)
        self.memory.persist(s)
        self.sessions.table.persist(s)
        self.sessions.updated.persist(s)
        self.waiting.sets.persist(s)
        self.waiting.queues.persist(s)
        s.u64(&self.waiting.serial)

    cdef int process(self, Batch* batch) except -1 nogil:
        cdef const Set* s
        reset_arena(&self.arena)
        self.memory.release_retired()
        while more_input(batch) and self.arena.size < BATCH_BYTES:
            s = &sets(column(batch, self.input))[batch.next]
            self.memory.now = max(self.memory.now, s.packet.frame.time)
            if self.releasing:
                if batch.emitted and self.waiting.are_options_next():
                    break
                release_one(self, batch)
            elif self.memory.needs_trimming() or self.waiting.is_overdue(self.memory.now):
                if batch.emitted:
                    break
                tidy(self, batch, self.memory.now)
                continue
            elif not take(self, batch, s):
                break
            batch.next += not self.releasing
        return 0

    cdef int on_time(self, Batch* batch) except -1 nogil:
        self.memory.now = max(self.memory.now, batch.time)
        return tidy(self, batch, self.memory.now)

    cdef int on_end(self, Batch* batch) except -1 nogil:
        return tidy(self, batch, INT64_MAX)


cdef inline int take(Exports self, Batch* batch, const Set* s) except -1 nogil:
    """Returns False, and does nothing, if the set has to wait for an empty batch."""
    if self.session == NULL and (self.wanted != COUNTERS or s.format == st.SFLOW):
        self.session = self.sessions.of(batch, s)
    cdef Session* session = self.session
    if session == NULL:
        count(batch, FILTERED, 1)
        return True
    cdef const Layout* layout = layout_for(self, s) if s.content == st.DATA else NULL
    cdef bint are_flows = layout and not layout.options
    if batch.emitted and layout and gives_names(layout):
        return False
    cdef Counter outcome
    cdef Key key
    if s.content != st.DATA:
        outcome = take_other(self, batch, s, session)
    elif layout == NULL and s.size < TINY_SET and not afford(self, s, 1):
        outcome = self.too_costly
    elif layout and not (are_flows and self.waiting.woken.size):
        outcome = decode(self, batch, s, layout, session, &session.records)
    else:  # If its template is here, it only goes behind the older sets that were woken.
        outcome, key = HELD, key_for(s, TEMPLATE, s.id, OWN)
        self.waiting.hold(&key, s, self.memory.now)
        if layout:
            self.waiting.wake(&key, False)
    count(batch, outcome, 1)
    session.uncounted |= outcome not in (USED, FILTERED)
    if s.last:
        self.sessions.end_datagram(batch, session, s)
        self.session, self.chores = NULL, 0
    if self.waiting.woken.size and (s.last or are_flows):  # Not sooner: a rate may follow a template.
        self.waiting.sort_woken()
        self.releasing = True
    return True


cdef inline bint gives_names(const Layout* layout) noexcept nogil:
    return layout.options and layout.roles[<int>role.NAME] != NULL


cdef inline bint afford(Exports self, const Set* s, size_t chores) noexcept nogil:
    """A chore is much work that takes few bytes to ask for: a new template, a tiny set or record."""
    if self.chores + chores > FREE_CHORES + max(s.packet.payload_size, s.size) // BYTES_PER_CHORE:
        return False
    self.chores += chores
    return True


cdef Py_ssize_t take_other(Exports self, Batch* batch, const Set* s, Session* session) except -1 nogil:
    """Returns the counter for the set, as `decode` does."""
    if s.content in (st.TEMPLATES, st.OPTION_TEMPLATES):
        return learn_templates(self, s)
    if s.content in (st.BROKEN, st.CUT):
        return self.bad_set if s.content == st.BROKEN else self.cut_set
    if s.content != (st.FLOW_SAMPLE if self.wanted == FLOWS else st.COUNTER_SAMPLE) or self.wanted == OPTIONS:
        return FILTERED
    cdef Run* run = start_run(self, batch, s, NULL)
    run.count, run.rate = 1, session.given_rate
    return emit_run(self, batch, run)


cdef Py_ssize_t learn_templates(Exports self, const Set* s) except -1 nogil:
    """Returns the counter for the set. The newest under an ID wins, even if it is unusable or is refused."""
    cdef Counter outcome = USED
    cdef bint options = s.content == st.OPTION_TEMPLATES
    cdef Cursor template
    cdef Key own, shared
    cdef size_t index
    cdef const Offer* offers = list_templates(self, s, options)
    for index in range(self.offers.size // sizeof(Offer)):
        own, shared, template = offers[index].own, offers[index].shared, offers[index].template
        if not (self.memory.knows(&own, template, options) or afford(self, s, 1)):
            outcome = self.too_costly
            if self.memory.forget(&own):
                self.memory.forget(&shared)
            continue
        if offers[index].usable:
            self.memory.learn(&own, template, options)
            self.waiting.wake(&own, options)
        else:
            template.left, outcome = 0, self.bad_template
            self.memory.forget(&own)
        if s.format == st.V9:
            self.memory.suggest(&shared, template, options, speaker_of(s))
    return outcome


cdef const Offer* list_templates(Exports self, const Set* s, bint options) except NULL nogil:
    """All are read before any is looked up, so that the cache misses overlap."""
    cdef Cursor c = body(s)
    cdef Offer* offer
    cdef uint16_t id
    self.offers.size = 0
    cdef Offer* offers = <Offer*>space(&self.offers, s.size // 4 * sizeof(Offer))
    while c.left >= 8 and be16_at(c.at):  # Anything else is padding.
        id = be16(&c)
        if s.format == st.IPFIX and be16_at(c.at) == 0:  # A withdrawal, which UDP ignores (RFC 7011, 8.4).
            be16(&c)
            continue
        offer = <Offer*>(self.offers.data + self.offers.size)
        self.offers.size += sizeof(Offer)
        offer.own, offer.shared, offer.template = key_for(s, TEMPLATE, id, OWN), key_for(s, TEMPLATE, id, ANY_PORT), c
        offer.usable = read_template(&c, s.format, options, &self.scratch) != NULL and id >= 256
        offer.template.left -= c.left
        self.memory.expect(&offer.own)
        if s.format == st.V9:
            self.memory.expect(&offer.shared)
    return offers


cdef inline const Layout* layout_for(Exports self, const Set* s) except <const Layout*>-1 nogil:
    if s.format == st.V5:
        return V5_LAYOUT
    cdef Key key = key_for(s, TEMPLATE, s.id, OWN)
    cdef const Layout* layout = self.memory.layout(&key)
    if layout or s.format != st.V9:
        return layout
    key = key_for(s, TEMPLATE, s.id, ANY_PORT)  # v9 lets a template come from another port. It has to fit.
    layout = self.memory.layout(&key)
    return layout if layout and s.size >= layout.smallest and s.size % layout.smallest < 4 else NULL


cdef Py_ssize_t decode(
    Exports self, Batch* batch, const Set* s, const Layout* layout, Session* session, unsigned* records
) except -1 nogil:
    cdef Run* run = start_run(self, batch, s, layout)
    cdef size_t unrated
    if not flatten(run, &self.arena) or (s.size >= 4 and not run.count):
        return self.bad_set
    cdef bint are_tiny = run.count * (TINY_OPTION if layout.options else TINY_FLOW) > s.size
    if (are_tiny or gives_names(layout)) and not afford(self, s, run.count if are_tiny else 1):
        return self.too_costly
    records[0] += run.count
    if layout.options:
        learn_options(self.memory, run, &self.arena)
        return emit_run(self, batch, run) if self.wanted == OPTIONS else USED
    if self.wanted != FLOWS or not run.count:
        return USED if self.wanted == FLOWS else FILTERED
    run.rate = session.given_rate or s.header_rate
    if not run.rate:
        unrated = run.count if s.format == st.V5 else find_rates(self.memory, run, &self.arena)
        session.unrated += unrated
        count(batch, self.unrated, unrated)
    if s.format == st.IPFIX:
        find_uptime(self.memory, run)
    if has(run, role.EVENT) and has(run, role.CONNECTION) and has(run, role.EVENT_BYTES):
        self.sessions.find_repeats(batch, run, &self.arena, self.memory.now)
    return emit_run(self, batch, run)


cdef inline Run* start_run(Exports self, Batch* batch, const Set* s, const Layout* layout) except NULL nogil:
    """It is made in its place in the output, but is not a row until `emit_run`."""
    cdef Run* run = &self.unwanted
    if batch.emitted == batch.room:
        make_room(batch, batch.emitted + 256)
    if column(batch, self.runs).values:
        run = &runs(column(batch, self.runs))[batch.emitted]
    run.set, run.layout, run.memory, run.has_uptime = s[0], layout, <void*>self.memory, s.format != st.IPFIX
    run.rate, run.rates, run.repeats = 0, NULL, NULL
    return run


cdef inline Py_ssize_t emit_run(Exports self, Batch* batch, const Run* run) except -1 nogil:
    cdef size_t row = emit(batch, batch.next, 1)
    if column(batch, self.packets).values:
        packets(column(batch, self.packets))[row] = run.set.packet
    return USED


cdef int release_one(Exports self, Batch* batch) except -1 nogil:
    cdef Set s
    self.waiting.take_woken(&s, &self.arena)
    self.releasing = self.waiting.woken.size != 0
    return settle_held(self, batch, &s, layout_for(self, &s), self.no_template)


cdef int tidy(Exports self, Batch* batch, int64_t now) except -1 nogil:
    """Apply the caps and timeouts to an empty batch. Returns whether there is more to do."""
    cdef const Layout* layout
    cdef Counter reason
    cdef Set s
    cdef int64_t latest = self.memory.now
    while self.waiting.is_overdue(now) and not batch.emitted:
        self.memory.now = min(latest, self.waiting.next_due())  # However far time has jumped since then.
        count(batch, self.evicted, self.memory.trim())
        reset_arena(&self.arena)
        reason = self.no_room if self.waiting.sets.over_cap() else self.no_template
        self.waiting.take_oldest(&s, &self.arena)
        layout = layout_for(self, &s)  # By now another port's template is the best that there will be.
        settle_held(self, batch, &s, layout, reason)
    self.memory.now = latest
    if not batch.emitted:
        count(batch, self.evicted, self.memory.trim())
    return batch.emitted > 0


cdef int settle_held(
    Exports self, Batch* batch, Set* s, const Layout* layout, Counter outcome
) except -1 nogil:
    """`outcome` is for a set that has no layout."""
    cdef unsigned records = 0  # Its datagram's sequence number is long past.
    cdef size_t chores
    s.doubtful, self.session = False, NULL
    if layout:
        chores, self.chores = self.chores, 0
        outcome = decode(self, batch, s, layout, self.sessions.of(batch, s), &records)
        self.chores = chores
    settle(batch, outcome, 1)
    return 0
