# Finds the groups that are in the first two slots for their key, as most are, without waiting for memory.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from fastpath.intrinsics cimport prefetch, rarely
from fastpath.state.heap cimport UNIT
from fastpath.state.index cimport USUAL_KEY, Index, Packed, same_key, same_usual_key
from fastpath.windows.panes cimport Pane


cdef enum:
    AHEAD = 64  # Rows, which take about as long as a load from memory.


cdef struct Search:
    const Packed* keys
    const uint32_t* rows
    const uint32_t* panes
    const uint8_t* pane_base
    const uint8_t* stored  # Where the key of group 0 would be.
    size_t* numbers
    Index table  # If the rows are one run, in one pane. `keys` then begins with theirs.


cdef inline size_t sift(Search search, size_t count, uint32_t* rest, bint one_run) noexcept nogil:
    """Which rows are found is unpredictable, so nothing branches on it.

    One row's key is compared while a later one's group is fetched, and a still later one's slot.
    """
    cdef size_t index, left = 0, near = min(count, <size_t>AHEAD), far = min(count, <size_t>(2 * AHEAD))
    for index in range(far):
        fetch_slots(search, index, one_run)
    for index in range(near):
        guess_group(search, index, one_run)
    for index in range(count - far):
        fetch_slots(search, index + 2 * AHEAD, one_run)
        guess_group(search, index + AHEAD, one_run)
        rest[left] = index
        left += is_wrong_guess(search, index, one_run)
    for index in range(count - far + near, count):
        guess_group(search, index, one_run)
    for index in range(count - far, count):
        rest[left] = index
        left += is_wrong_guess(search, index, one_run)
    return left


cdef inline Packed key_for(Search search, size_t index, bint one_run) noexcept nogil:
    return search.keys[index if one_run else search.rows[index]]


cdef inline const uint64_t* slots_for(Search search, size_t index, bint one_run) noexcept nogil:
    cdef Index table = search.table
    if not one_run:
        table = (<const Pane*>(search.pane_base + UNIT * <size_t>search.panes[index])).index
    return table.slots + (key_for(search, index, one_run).hash & table.mask)


cdef inline void fetch_slots(Search search, size_t index, bint one_run) noexcept nogil:
    prefetch(slots_for(search, index, one_run))
    prefetch(slots_for(search, index, one_run) + 1)


cdef inline void guess_group(Search search, size_t index, bint one_run) noexcept nogil:
    cdef uint64_t hashed = key_for(search, index, one_run).hash
    cdef const uint64_t* slots = slots_for(search, index, one_run)
    cdef uint64_t slot = slots[slots[0] >> 32 != hashed]
    slot = search.numbers[index] = <uint32_t>slot & -<uint64_t>(slot >> 32 == hashed)
    prefetch(search.stored + UNIT * slot - 8)
    prefetch(search.stored + UNIT * slot + key_for(search, index, one_run).size - 1)


cdef inline bint is_wrong_guess(Search search, size_t index, bint one_run) noexcept nogil:
    cdef size_t number = search.numbers[index]
    return (number == 0) | differs(search.stored + UNIT * number, key_for(search, index, one_run), number != 0)


cdef inline bint differs(const uint8_t* stored, Packed key, bint exists) noexcept nogil:
    if rarely(key.size > USUAL_KEY):
        return not (exists and same_key(stored, key))
    return not same_usual_key(stored, key)
