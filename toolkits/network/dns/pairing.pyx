"""Puts each query and its response in one row. Its clock is the watermark, which no batch size changes."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastpath.buffer cimport Buffer, append, release, space
from fastpath.column cimport get_uint, set_u64, span
from fastpath.cursor cimport Cursor, be16_at
from fastpath.intrinsics cimport fold_multiply, load64, rarely
from fastpath.kernel cimport (
    HELD, NO_TIME, USED, Batch, Code, Counter, Kernel, Slot, Table, Time, column, count, earlier, emit, later,
    more_input, put_code, put_time, settle, time_in, wanted,
)
from fastpath.keyed cimport Entry, value_of
from fastpath.state.heap cimport block
from fastpath.state.index cimport SEED, Packed, Seed
from fastpath.state.packing cimport pack_value, unpack_value
from fastpath.state.snapshot cimport Snapshot
from toolkits.network.dns.waiting cimport NO_QUESTION, Exchange, Held, Waiting
from toolkits.network.dns.wire cimport HEADER_SIZE
from toolkits.network.packet cimport Packet, packets, reads_packets

from fastpath.schema import DURATION, code
from toolkits.network import keys

cdef int64_t REORDERING = 100_000_000  # How long a response waits for its query,
cdef int64_t SKEW = 1_000_000  # whose time may be this much later.
cdef size_t MOST_BYTES = 1 << 30
cdef size_t BATCH_BYTES = 1 << 20  # Compression can make a row's text a hundred times its message's size.


cdef enum:
    QUERY, RESPONSE, EITHER

cdef enum Status:
    ANSWERED = 1
    UNANSWERED, UNASKED, UNREADABLE

cdef object STATUSES = code({
    ANSWERED: "answered", UNANSWERED: "unanswered", UNASKED: "unasked", UNREADABLE: "unreadable",
})

cdef Table TABLE = Table("replaces", stateful=True)
cdef Slot PACKETS = reads_packets(TABLE), WATERMARKS = TABLE.reads_watermark()
cdef Slot QNAME = TABLE.reads("qname_lower"), QTYPE = TABLE.reads("qtype"), QCLASS = TABLE.reads("qclass")
cdef Time OWN_WATERMARKS = TABLE.gives_watermark()
cdef Time TIME = TABLE.time("time", "When the query was captured, or else the response.")
cdef Code STATUS = TABLE.code("status", STATUSES, "answered, unanswered, unasked, or unreadable for lack of a header.")
cdef Slot LATENCY = TABLE.column("latency", DURATION, "From the query to the response.")
cdef Counter EVICTED = TABLE.counter("evicted_messages", "the chance to pair messages, for lack of memory", "missed")


cdef struct Copy:
    size_t input, output


@cython.final
cdef class Pairing(Kernel):
    """Each of `columns` is a field to give, the column that it copies, and "query", "response" or "either"."""

    cdef Waiting queries, responses
    cdef dict sources
    cdef list held_fields
    cdef Buffer[3] copies  # Of the columns that are wanted.
    cdef Buffer values
    cdef size_t batch_bytes  # Of the rows since a batch's first.
    cdef int64_t clock, timeout
    cdef Seed seed  # Of the questions' hashes, which are part of its state.

    def __init__(self, columns, int64_t timeout):
        super().__init__(TABLE.copy())
        inputs = {self.table.fields[slot].name: slot for slot in self.table.inputs}
        self.sources, self.held_fields = {}, []
        for field, name, whose in columns:
            if name not in inputs:
                inputs[name] = self.table.reads(name).index
            output = self.table.column(field.name, field.type, field.doc, field.on_request).index
            self.sources[field.name] = ("query", "response", "either").index(whose), inputs[name], output
        self.queries, self.responses = Waiting(), Waiting()
        self.clock, self.timeout, self.seed = NO_TIME, timeout, SEED
        space(&self.values, 0)  # So that it has an address, even if no column is wanted.

    def __dealloc__(self):
        for whose in range(3):
            release(&self.copies[whose])
        release(&self.values)

    def needs(self, wanted):  # no-cython-lint
        return sorted({*TABLE.inputs, *(self.sources[name][1] for name in wanted if name in self.sources)})

    def keys(self):
        return [keys.address_key(keys.PAIR)]

    def open(self, wanted):  # no-cython-lint
        cdef Copy copy
        for whose, copy.input, copy.output in sorted(self.sources[name] for name in wanted if name in self.sources):
            append(&self.copies[<size_t>whose], &copy, sizeof(copy))
            self.held_fields.append(self.table.fields[copy.output])

    def persist(self, Snapshot s not None):
        s.begin("DNS pairing", 1)
        s.expect("the columns", [field.name for field in self.held_fields])
        s.expect_types("columns of", [field.type for field in self.held_fields])
        s.i64(&self.clock)
        s.raw(&self.seed, sizeof(Seed))
        self.queries.persist(s)
        self.responses.persist(s)

    cdef int process(self, Batch* batch) except -1 nogil:
        while more_input(batch):
            if self.advance(batch, time_in(column(batch, WATERMARKS), batch.next)) or self.is_full(batch):
                break
            self.take(batch, packets(column(batch, PACKETS))[batch.next])
            batch.next += 1
        return 0

    cdef int on_time(self, Batch* batch) except -1 nogil:
        if self.advance(batch, batch.watermark):
            return True
        batch.watermark = self.watermark()
        return False

    cdef int on_end(self, Batch* batch) except -1 nogil:
        return self.give_up_until(batch, INT64_MAX)

    cdef inline int64_t watermark(self) noexcept nogil:
        return earlier(self.clock, max(self.timeout, REORDERING))

    cdef inline bint is_full(self, const Batch* batch) noexcept nogil:
        return batch.emitted >= batch.limit or (batch.emitted and self.batch_bytes >= BATCH_BYTES)

    cdef inline int advance(self, Batch* batch, int64_t now) except -1 nogil:
        """Returns whether it stopped early because the batch is full."""
        if self.give_up_until(batch, now):
            return True
        self.clock = max(self.clock, now)
        return False

    cdef inline int give_up_until(self, Batch* batch, int64_t now) except -1 nogil:
        cdef int64_t query_due, response_due
        while self.queries.messages.count or self.responses.messages.count:
            query_due = self.queries.messages.next_expiry(self.timeout)
            response_due = self.responses.messages.next_expiry(REORDERING)
            if min(query_due, response_due) > now:
                break
            if self.is_full(batch):
                return True
            if now < INT64_MAX:
                self.clock = max(self.clock, min(query_due, response_due))
            self.give_up(batch, RESPONSE if response_due < query_due or not self.queries.messages.count else QUERY)
        return False

    cdef inline int take(self, Batch* batch, const Packet* p) except -1 nogil:
        cdef size_t row
        if rarely(p.payload_size < HEADER_SIZE):
            count(batch, USED, 1)
            row = self.begin_row(batch, UNREADABLE, p.frame.time)
            self.copy(batch, QUERY, row)
            return self.copy(batch, EITHER, row)
        cdef Exchange exchange
        cdef bint is_response = p.payload[2] >> 7
        describe(&exchange, p, is_response)
        cdef Packed key = self.queries.messages.hashed(&exchange)
        if is_response:
            return self.take_response(batch, key, question_in(batch, self.seed), p.frame.time)
        return self.take_query(batch, key, question_in(batch, self.seed), p.frame.time)

    cdef inline int take_response(self, Batch* batch, Packed key, uint32_t question, int64_t time) except -1 nogil:
        cdef Entry* entry = self.queries.match(key, question)
        while rarely(time < self.clock) and entry and self.is_overdue(entry, time):
            self.give_up(batch, QUERY, entry)
            entry = self.queries.match(key, question)
        if entry == NULL:
            return self.hold(batch, RESPONSE, key, question, time)
        cdef const Held* query = <Held*>value_of(self.queries.messages, entry)
        cdef size_t row = self.begin_pair(batch, query.time, time)
        cdef const uint8_t* values = <uint8_t*>block(&self.queries.blocks, query.values)
        self.unpack(batch, EITHER, self.unpack(batch, QUERY, values, row), row)
        self.queries.remove(entry)
        return self.copy(batch, RESPONSE, row)

    cdef inline bint is_overdue(self, Entry* query, int64_t time) noexcept nogil:
        """Once time has jumped back, the clock stands still and gives up on nothing."""
        cdef int64_t asked = (<Held*>value_of(self.queries.messages, query)).time
        return asked != NO_TIME and time >= later(asked, self.timeout)

    cdef inline int take_query(self, Batch* batch, Packed key, uint32_t question, int64_t time) except -1 nogil:
        cdef Entry* entry = self.responses.match(key, question) if self.responses.messages.count else NULL
        cdef const Held* response = <Held*>value_of(self.responses.messages, entry) if entry else NULL
        if response == NULL or time > later(response.time, SKEW):
            return self.hold(batch, QUERY, key, question, time)
        cdef size_t row = self.begin_pair(batch, time, response.time)
        self.unpack(batch, RESPONSE, <uint8_t*>block(&self.responses.blocks, response.values), row)
        self.responses.remove(entry)
        self.copy(batch, QUERY, row)
        return self.copy(batch, EITHER, row)

    cdef inline int hold(self, Batch* batch, int whose, Packed key, uint32_t question, int64_t time) except -1 nogil:
        cdef void* waiting = self.waiting(whose)
        self.values.size = 0
        self.pack(batch, whose)
        self.pack(batch, EITHER)
        (<Waiting>waiting).hold(key, question, time, self.clock, self.values)
        count(batch, HELD, 1)
        while rarely((<Waiting>waiting).size() > MOST_BYTES):
            count(batch, EVICTED, 1)
            self.give_up(batch, whose)
        return 0

    cdef inline void* waiting(self, int whose) noexcept nogil:
        return <void*>self.queries if whose == QUERY else <void*>self.responses

    cdef int give_up(self, Batch* batch, int whose, Entry* entry=NULL) except -1 nogil:
        """Emit one alone: by default, the oldest."""
        cdef void* waiting = self.waiting(whose)
        entry = entry or (<Waiting>waiting).messages.oldest()
        cdef const Held* held = <Held*>value_of((<Waiting>waiting).messages, entry)
        cdef size_t row = self.begin_row(batch, UNANSWERED if whose == QUERY else UNASKED, held.time)
        cdef const uint8_t* values = <uint8_t*>block(&(<Waiting>waiting).blocks, held.values)
        self.unpack(batch, EITHER, self.unpack(batch, whose, values, row), row)
        (<Waiting>waiting).remove(entry)
        settle(batch, USED, 1)
        return 0

    # Rows

    cdef inline Py_ssize_t begin_row(self, Batch* batch, Status status, int64_t time) except -1 nogil:
        cdef size_t row = emit(batch, batch.next, 1)
        if row == 0:
            self.batch_bytes = 0
        put_code(batch, STATUS, row, status)
        if time != NO_TIME:
            put_time(batch, TIME, row, time)
            if rarely(time < self.watermark()):  # Only on a row that is late anyway: workers' clocks differ.
                put_time(batch, OWN_WATERMARKS, row, self.watermark())
        return row

    cdef inline Py_ssize_t begin_pair(self, Batch* batch, int64_t asked, int64_t answered) except -1 nogil:
        cdef size_t row = self.begin_row(batch, ANSWERED, asked)
        if wanted(batch, LATENCY) and asked != NO_TIME and answered != NO_TIME:
            set_u64(column(batch, LATENCY), row, answered - asked)
        settle(batch, USED, 1)
        count(batch, USED, 1)
        return row

    cdef inline int pack(self, Batch* batch, int whose) except -1 nogil:
        cdef const Copy* copies = <const Copy*>self.copies[whose].data
        cdef size_t index
        for index in range(self.copies[whose].size // sizeof(Copy)):
            pack_value(&self.values, &batch.columns[copies[index].input], batch.next)
        return 0

    cdef inline const uint8_t* unpack(self, Batch* batch, int whose, const uint8_t* at, size_t row) except NULL nogil:
        cdef const Copy* copies = <const Copy*>self.copies[whose].data
        cdef const uint8_t* start = at
        cdef size_t index
        for index in range(self.copies[whose].size // sizeof(Copy)):
            at = unpack_value(at, &batch.columns[copies[index].output], row)
        self.batch_bytes += at - start
        return at

    cdef inline int copy(self, Batch* batch, int whose, size_t row) except -1 nogil:
        self.values.size = 0
        self.pack(batch, whose)
        self.unpack(batch, whose, self.values.data, row)
        return 0


cdef inline void describe(Exchange* exchange, const Packet* p, bint is_response) noexcept nogil:
    memcpy(exchange.client, <const uint8_t*>p.dst if is_response else <const uint8_t*>p.src, 16)
    memcpy(exchange.server, <const uint8_t*>p.src if is_response else <const uint8_t*>p.dst, 16)
    exchange.client_port = p.dst_port if is_response else p.src_port
    exchange.server_port = p.src_port if is_response else p.dst_port
    exchange.id, exchange.protocol, exchange.question, exchange.turn = be16_at(p.payload), p.protocol, 0, 0


cdef inline uint32_t question_in(Batch* batch, Seed seed) noexcept nogil:
    """A hash, which only has to tell apart the questions that have the same addresses, ports and ID."""
    cdef size_t row = batch.next
    if not column(batch, QTYPE).valid[row]:
        return NO_QUESTION
    cdef Cursor name = span(column(batch, QNAME), row)
    cdef uint64_t mixed = seed.first ^ get_uint(column(batch, QTYPE), row) << 16 ^ get_uint(column(batch, QCLASS), row)
    while name.left > 8:
        mixed = fold_multiply(load64(name.at) ^ seed.second, mixed)
        name.at, name.left = name.at + 8, name.left - 8
    return max(<uint32_t>fold_multiply(load64(name.at) << (64 - 8 * name.left) ^ seed.second, mixed), 1U)
