"""Follows each exporter's sequence numbers, and the connections that a firewall reports on."""

cimport cython
from libc.stdint cimport uint8_t

from fastpath.buffer cimport allocate
from fastpath.cursor cimport Cursor, cursor
from fastpath.kernel cimport Table, count
from fastpath.keyed cimport Entry, key_of, value_of
from fastpath.text cimport LONGEST_SCALAR, parse_address, write_address
from toolkits.network.netflow cimport layout as role
from toolkits.network.netflow.layout cimport number_in
from toolkits.network.netflow.memory cimport OWN, SESSION, Key, key_for
from toolkits.network.netflow.sets cimport IPFIX, SFLOW, V5, xdr_address

from fastpath.errors import UsageError

cdef size_t MOST_BYTES = 8 << 20
cdef size_t MOST_CONNECTION_BYTES = 32 << 20
cdef uint32_t LARGEST_GAP = 1 << 24  # A longer jump is a restart.

cdef enum:  # Values of firewallEvent.
    DELETED = 2
    UPDATED = 5


@cython.final
cdef class Sessions:
    def __init__(self, Table table not None, given_rates):
        self.table = KeyedTable(sizeof(Key), sizeof(Session), 0, MOST_BYTES)
        self.updated = KeyedTable(sizeof(Key), 0, 0, MOST_CONNECTION_BYTES)
        self.given_rates = KeyedTable(16, sizeof(double), 0, 0)
        self.missed_records = table.counter("missed_records", "records, by sequence number", "missed")
        self.missed_datagrams = table.counter("missed_datagrams", "datagrams, by sequence number", "missed")
        self.evicted = table.counter("evicted_exporters", "exporters whose sequence was forgotten at the cap")
        self.evicted_connections = table.counter(
            "evicted_connections", "firewall connections forgotten at the cap, which may count twice"
        )
        cdef uint8_t[16] address
        for exporter, rate in given_rates.items():
            text = str(exporter).encode(errors="replace")
            if not parse_address(text, len(text), address):
                raise UsageError(f"a sampling rate is given for an exporter's address, not for {exporter!r}")
            if not (isinstance(rate, (int, float)) and 1 <= rate < 2**32):
                raise UsageError(f"{rate!r} is not a sampling rate: give 1000 for one packet in a thousand")
            (<double*>value_of(self.given_rates, self.given_rates.touch(address, 0)))[0] = rate

    def troubles(self):
        """What sessions have to report, as the name of a count, the exporter and the count."""
        cdef uint8_t[2 * LONGEST_SCALAR] text
        cdef Entry* entry = self.table.oldest()
        found = []
        while entry:
            key, session = <Key*>key_of(entry), <Session*>value_of(self.table, entry)
            if session.missed or session.unrated:
                exporter = text[:write_address(text, key.exporter) - text].decode()
            if session.missed:
                gap = "missed_records" if counts_records(key.format) else "missed_datagrams"
                found.append((gap, exporter, session.missed))
            if session.unrated:
                found.append(("no_sampling_rate", exporter, session.unrated))
            entry = self.table.newer(entry)
        return found

    cdef Session* of(self, Batch* batch, const Set* s) except <Session*>-1 nogil:
        """The set's session, until the next call. A doubtful set does not start one."""
        cdef Key key = key_for(s, SESSION, 0, OWN)
        cdef Cursor agent = cursor(s.agent, 20)
        if s.format == SFLOW:  # One relay can speak for many agents.
            xdr_address(&agent, key.listener)
        if s.doubtful and not self.table.find(&key):
            return NULL
        cdef size_t known = self.table.count
        cdef Session* session = <Session*>value_of(self.table, self.table.touch(&key, 0))
        cdef Entry* given = self.given_rates.find(key.exporter) if self.table.count > known else NULL
        if given:
            session.given_rate = (<double*>value_of(self.given_rates, given))[0]
        if self.table.over_cap():
            self.table.remove(self.table.oldest())
            count(batch, self.evicted, 1)
        return session

    cdef void end_datagram(self, Batch* batch, Session* session, const Set* s) noexcept nogil:
        cdef bint by_records = counts_records(s.format), counted = not (by_records and session.uncounted)
        cdef uint32_t step = session.records if by_records else 1, ahead = s.sequence - session.expected
        cdef Counter counter = self.missed_records if by_records else self.missed_datagrams
        session.records, session.uncounted = 0, False
        if session.owed and s.sequence - session.gap_start < session.gap_size:  # It was only late.
            step = min(step, session.owed)
            session.owed -= step
            session.missed -= step
            count(batch, counter, -<int64_t>step)
            return
        # Some exporters, such as softflowd, count the records of the datagram itself.
        if session.in_step and s.sequence not in (session.expected, session.abandoned, session.latest + step):
            if ahead < LARGEST_GAP:
                session.gap_start, session.gap_size, session.owed = session.expected, ahead, ahead
                session.missed += ahead
                count(batch, counter, ahead)
            else:  # A restart or a duplicate, and only the next datagram can tell which.
                session.abandoned, session.owed = session.expected, 0
        else:
            session.abandoned = s.sequence + step
        session.latest, session.expected, session.in_step = s.sequence, s.sequence + step, counted

    cdef int find_repeats(self, Batch* batch, Run* run, Arena* arena, int64_t now) except -1 nogil:
        """An ASA's teardown repeats what the connection's updates said, but a short one has no updates."""
        cdef uint8_t* repeats = allocate(arena, run.count)
        cdef Entry* entry
        cdef uint64_t event
        cdef size_t record
        cdef Key key
        for record in range(run.count):
            key = key_for(&run.set, SESSION, number_in(run, record, role.CONNECTION), OWN)
            event = number_in(run, record, role.EVENT)
            entry = self.updated.find(&key) if event == DELETED else NULL
            repeats[record] = entry != NULL
            if entry:
                self.updated.remove(entry)
            elif event == UPDATED:
                self.updated.touch(&key, now)
                if self.updated.over_cap():
                    self.updated.remove(self.updated.oldest())
                    count(batch, self.evicted_connections, 1)
        run.repeats = repeats
        return 0


cdef inline bint counts_records(int format) noexcept nogil:
    return format in (V5, IPFIX)
