"""Sets of addresses, prefixes and ranges.

Single addresses are hashed, so they come and go cheaply. The rest are merged into sorted ranges, under a trie
whose every node cuts the stretch that its ranges span into about as many cells as it has ranges. So it is
shallow however they cluster.
"""

cimport cython
from libc.stdint cimport uint32_t
from libc.stdlib cimport qsort
from libc.string cimport memchr, memcpy

from fastpath.buffer cimport PADDING, Buffer, append, release, space
from fastpath.column cimport Column
from fastpath.cursor cimport be32_at, cursor
from fastpath.intrinsics cimport prefetch
from fastpath.state.pages cimport in_huge_pages
from fastpath.text cimport is_ipv4, parse_address
from fastpath.vectors.members cimport (
    CHUNK, Keys, Members, copy_keys, flag_values, key_in, release_keys, tail, tally,
)


cdef enum:  # A link is an index, shifted to make room for one of these. 0 leads nowhere.
    TO_RANGES = 1  # That range, or the next.
    TO_NODE = 2


cdef enum:
    FEW = 24  # So many IPv4 ranges are quicker to try in turn, four addresses at a time.


cdef struct Node:
    Number128 start  # Of its first cell. The first and last cells also take whatever lies beyond them.
    uint32_t links, last_cell, shift


cdef struct Walk:
    uint32_t link, row


cdef bint parse_prefix(Cursor text, Range* found) noexcept nogil:
    cdef const uint8_t* slash = <const uint8_t*>memchr(text.at, c"/", text.left)
    cdef size_t index, length = 0, size = slash - text.at if slash else text.left
    cdef size_t bits = 128 if memchr(text.at, c":", size) else 32
    cdef uint8_t[16] address
    cdef uint8_t digit
    if not parse_address(text.at, size, address) or (slash and not 2 <= text.left - size <= 4):
        return False
    for index in range(size + 1, text.left):
        digit = text.at[index]
        if not c"0" <= digit <= c"9":
            return False
        length = 10 * length + digit - c"0"
    if length > bits:
        return False
    found.more = host_bits(bits - length) if slash else 0
    found.first = as_number(address) & ~found.more
    return True


cdef bint parse_range(Cursor text, Range* found) noexcept nogil:
    cdef const uint8_t* dash = <const uint8_t*>memchr(text.at, c"-", text.left)
    cdef uint8_t[16] first, last
    if not dash:
        return parse_prefix(text, found)
    cdef Cursor second = tail(text, dash + 1 - text.at)
    if not (parse_address(text.at, dash - text.at, first) and parse_address(second.at, second.left, last)):
        return False
    found.first, found.more = as_number(first), as_number(last) - as_number(first)
    return is_ipv4(first) == is_ipv4(last) and as_number(first) <= as_number(last)


cdef inline Number128 last_of(const Range* one) noexcept nogil:
    return one.first + one.more


cdef inline bint holds(const Range* one, Number128 address) noexcept nogil:
    return address - one.first <= one.more


cdef int by_start(const void* a, const void* b) noexcept nogil:
    return ((<Range*>a).first > (<Range*>b).first) - ((<Range*>a).first < (<Range*>b).first)


cdef inline size_t cell_of(const Node* node, Number128 address) noexcept nogil:
    cdef Number128 cell = (address - node.start) >> node.shift
    cdef uint64_t near = <uint64_t>cell | -<uint64_t>(<uint64_t>(cell >> 64) != 0)
    return min(near, <uint64_t>node.last_cell) & -<uint64_t>(address >= node.start)


@cython.final
cdef class Prefixes(Members):
    """Its lines are `10.0.0.1`, `10.0.0.0/8` or `10.0.0.1-10.0.0.9`. No IPv6 prefix holds an IPv4 address."""

    cdef Keys singles, stretches
    cdef bint changed
    cdef Buffer ranges, nodes, links
    cdef uint32_t[2] roots  # IPv6, and IPv4.
    cdef size_t[2] counts  # Of ranges.

    def __dealloc__(self):
        release_keys(&self.singles)
        release_keys(&self.stretches)
        release(&self.ranges)
        release(&self.nodes)
        release(&self.links)

    def copy(self):
        cdef Prefixes copy = Prefixes()
        copy_keys(&copy.singles, &self.singles)
        copy_keys(&copy.stretches, &self.stretches)
        append(&copy.ranges, self.ranges.data, self.ranges.size)
        append(&copy.nodes, self.nodes.data, self.nodes.size)
        append(&copy.links, self.links.data, self.links.size)
        copy.roots, copy.counts, copy.changed = self.roots, self.counts, self.changed
        return copy

    cdef int take_line(self, Cursor line, int step) except -1 nogil:
        cdef uint8_t[32 + PADDING] key
        cdef Range one
        if not parse_range(line, &one):
            return False
        if one.more:
            memcpy(key, &one, sizeof(one))
            tally(&self.stretches, cursor(key, sizeof(one)), step, False)
            self.changed = True
        else:
            store_number(key, one.first)
            tally(&self.singles, cursor(key, 16), step, False)
        return True

    cdef int settle(self) except -1 nogil:
        cdef size_t family, first, size = (self.stretches.index.count + 2) * sizeof(Range)
        if not self.changed:
            return 0
        self.ranges.size = self.nodes.size = self.links.size = self.changed = 0
        in_huge_pages(space(&self.ranges, size), size)
        in_huge_pages(space(&self.links, size), size)
        for family in range(2):
            first = self.ranges.size // sizeof(Range)
            self.counts[family] = self.add_ranges(family)
            self.roots[family] = self.link_to(first, first + self.counts[family])
        return 0

    cdef size_t add_ranges(self, bint ipv4) noexcept nogil:
        """Append those of a family, merged, and then the last one again. Returns how many there are."""
        cdef Range* ranges = <Range*>(self.ranges.data + self.ranges.size)
        cdef size_t index, count = 0, last = 0
        cdef uint64_t slot
        for slot in self.stretches.index.slots[:<size_t>self.stretches.index.mask + 1]:
            if slot:
                memcpy(ranges + count, key_in(&self.stretches, slot) + 1, sizeof(Range))
                count += numbers_ipv4(ranges[count].first) == ipv4
        if not count:
            return 0
        qsort(ranges, count, sizeof(Range), by_start)
        for index in range(1, count):
            if holds(ranges + last, ranges[index].first):
                ranges[last].more = max(last_of(ranges + last), last_of(ranges + index)) - ranges[last].first
            else:
                last += 1
                ranges[last] = ranges[index]
        ranges[last + 1] = ranges[last]
        self.ranges.size += (last + 2) * sizeof(Range)
        return last + 1

    cdef Py_ssize_t link_to(self, size_t first, size_t end) except -1 nogil:
        """Make what finds an address among some of the ranges."""
        cdef const Range* ranges = <const Range*>self.ranges.data
        if end - first <= 2:
            return first << 2 | TO_RANGES if end > first else 0
        cdef Node node = Node(last_of(ranges + first), self.links.size // sizeof(uint32_t), 0, 0)
        cdef size_t cell, beyond = first, number = self.nodes.size // sizeof(Node)
        cdef uint32_t link
        while (ranges[end - 1].first - node.start) >> node.shift >= 6 * (end - first):
            node.shift += 1
        node.last_cell = (ranges[end - 1].first - node.start) >> node.shift
        append(&self.nodes, &node, sizeof(node))
        space(&self.links, (node.last_cell + 1) * sizeof(uint32_t))
        self.links.size += (node.last_cell + 1) * sizeof(uint32_t)
        for cell in range(<size_t>node.last_cell + 1):
            while cell_of(&node, last_of(ranges + first)) < cell:
                first += 1
            while beyond < end and cell_of(&node, ranges[beyond].first) <= cell:
                beyond += 1
            link = self.link_to(first, beyond)
            (<uint32_t*>self.links.data)[node.links + cell] = link
        return number << 2 | TO_NODE

    cdef int test(self, const Column* addresses, uint8_t* flags, size_t rows) except -1 nogil:
        cdef size_t count, row = 0
        while row < rows and self.ranges.size:
            count = min(rows - row, <size_t>CHUNK)
            if self.counts[1] > FEW:
                self.search(addresses.values + 16 * row, flags + row, count, self.roots[1])
            elif self.try_ipv4(addresses.values + 16 * row, flags + row, count) < count and self.roots[0]:
                self.search(addresses.values + 16 * row, flags + row, count, 0)
            row += CHUNK
        flag_values(&self.singles, addresses, flags, rows)
        return 0

    cdef size_t try_ipv4(self, const uint8_t* addresses, uint8_t* flags, size_t count) noexcept nogil:
        """Returns how many of the addresses are IPv4."""
        cdef const Range* one = <const Range*>(self.ranges.data + self.ranges.size) - 1
        cdef uint32_t[CHUNK] numbers, found
        cdef uint32_t first, more
        cdef size_t row, total = 0
        for row in range(count):
            numbers[row], found[row], flags[row] = be32_at(addresses + 16 * row + 12), 0, is_ipv4(addresses + 16 * row)
            total += flags[row]
        for _ in range(self.counts[1]):
            one -= 1
            first, more = <uint32_t>one.first, <uint32_t>one.more
            for row in range(count):
                found[row] |= numbers[row] - first <= more
        for row in range(count):
            flags[row] &= found[row]
        return total

    cdef void search(self, const uint8_t* addresses, uint8_t* flags, size_t count, uint32_t ipv4_root) noexcept nogil:
        """The rows go down a level together, and are sorted into lists without jumping."""
        cdef const Range* ranges = <const Range*>self.ranges.data
        cdef const Node* nodes = <const Node*>self.nodes.data
        cdef const uint32_t* links = <const uint32_t*>self.links.data
        cdef Walk[CHUNK + 1] walks, ends
        cdef uint32_t[2] roots = [self.roots[0], ipv4_root]
        cdef size_t index, walking = 0, ended = 0
        cdef const Node* node
        cdef Number128 address
        cdef Walk walk
        for index in range(count):
            walk = walks[walking] = ends[ended] = Walk(roots[is_ipv4(addresses + 16 * index)], index)
            walking, ended = walking + (walk.link >> 1 & 1), ended + (walk.link & TO_RANGES)
        while walking:
            for index in range(walking):
                node = nodes + (walks[index].link >> 2)
                walks[index].link = node.links + cell_of(node, as_number(addresses + 16 * walks[index].row))
                prefetch(links + walks[index].link)
            count, walking = walking, 0
            for index in range(count):
                walk = walks[walking] = ends[ended] = Walk(links[walks[index].link], walks[index].row)
                walking, ended = walking + (walk.link >> 1 & 1), ended + (walk.link & TO_RANGES)
            for index in range(walking):
                prefetch(nodes + (walks[index].link >> 2))
        for index in range(ended):
            prefetch(ranges + (ends[index].link >> 2))
            prefetch(<const uint8_t*>(ranges + (ends[index].link >> 2) + 2) - 1)
        for index in range(ended):
            walk = ends[index]
            address = as_number(addresses + 16 * walk.row)
            flags[walk.row] = holds(ranges + (walk.link >> 2), address) | holds(ranges + (walk.link >> 2) + 1, address)
