"""Says where an id lies in its episode, in a time that does not depend on the episode's length.

A chunk is indexed when it is first asked about. The segments that an episode has in several chunks are then chained.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, realloc
from libc.string cimport memmove

from diskreplay.storage.episodes.chunk_index cimport (
    BEGINS, CLOSED, FLAGGED, Chain, ChunkIndex, Link, Segment, Step, row_at,
)
from diskreplay.storage.format.layout cimport ENDED, MARK_CUT, MARK_DISCARDED, Row, read_reward
from diskreplay.storage.read.pool cimport new_vector, shaped_like
from diskreplay.storage.read.view cimport Chunk, Place, View, begins_episode, flags_of, rewards_of
from diskreplay.storage.system.machine cimport prefetch

cnp.import_array()

cdef enum:
    KEPT_IDS = 4096

cdef struct Found:
    # An episode, and one step of it. Steps are numbered as a link's base is.
    Link* links
    int64_t count
    Link only  # `links` points here if there is no chain
    Chain* chain
    int64_t step, oldest, newest
    bint closed


cdef inline Segment* segment_of(const Link* link) noexcept:
    return &(<ChunkIndex>link.chunk).segments[link.segment]


cdef inline Step* step_of(PyObject* chunk, int64_t id) noexcept:
    return &(<ChunkIndex>chunk).steps[id - (<ChunkIndex>chunk).first]


cdef inline int64_t id_at(const Found* found, int64_t step) noexcept:
    cdef const Link* link = found.links
    cdef int64_t size = found.count, half
    while size > 1:
        half = size // 2
        link += half * (link[half].base <= step)
        size -= half
    return (<ChunkIndex>link.chunk).first + row_at(<ChunkIndex>link.chunk, segment_of(link), step - link.base)


@cython.final
cdef class EpisodeIndex:
    """Serves one history of a store, and one thread at a time. `marks` reads the files of marks."""

    cdef object allocate, marks, __weakref__
    cdef View view
    cdef list chunks  # in the view's order; None for one that has not been asked about
    cdef int64_t head, marks_stamp
    cdef dict inherited
    cdef cnp.ndarray prepared

    def __cinit__(self, allocate, marks):
        self.allocate, self.marks, self.chunks, self.marks_stamp = allocate, marks, [], 1

    def follow(self, View view not None):
        """Answer for this view from here on."""
        cdef ChunkIndex chunk
        known = {}
        if self.view is not None and view.head >= self.head:
            known = {chunk.serial: chunk for chunk in self.chunks if chunk is not None}
            if view.layout.reward_count != self.view.layout.reward_count:  # a reward field was added
                for chunk in known.values():
                    chunk.summed = 0
        if self.view is None or view.firsts[0] != self.view.firsts[0]:
            self.inherited = None
        self.view, self.head = view, view.head
        self.chunks = [known.get(other.files.serial) for other in view.chunks]
        self.marks_stamp += 1

    def forget(self):
        """For a long pass, whose index would otherwise grow with the store."""
        self.chunks = [None] * self.view.count

    def expire(self, int64_t low, int64_t high, bint marks, bint rewards):
        """Marks or rewards have changed for some ids from `low` up to `high`."""
        cdef ChunkIndex chunk
        self.marks_stamp += marks
        for index in self.view.chunks_between(low, high):
            chunk = self.chunks[index]
            if chunk is not None and marks:
                chunk.marks_are_current = False
            if chunk is not None and rewards:
                chunk.summed = 0

    def positions(self, cnp.ndarray ids not None, is_open):
        """`is_open(last id, its writer's token)` judges an episode that has no flag and whose stream has not gone on."""
        cdef cnp.ndarray first = shaped_like(ids, cnp.NPY_INT64), ended = shaped_like(ids, cnp.NPY_BOOL)
        cdef cnp.ndarray before = shaped_like(ids, cnp.NPY_INT64), after = shaped_like(ids, cnp.NPY_INT64)
        cdef int64_t index
        cdef Found found
        cdef dict judged = {}
        cdef PyObject** chunks = self.prepare(ids)
        for index in range(cnp.PyArray_SIZE(ids)):
            self.find_in(&found, <ChunkIndex>chunks[index], (<int64_t*>ids.data)[index])
            (<int64_t*>first.data)[index] = id_at(&found, found.oldest)
            (<int64_t*>before.data)[index] = found.step - found.oldest
            (<int64_t*>after.data)[index] = found.newest - found.step
            ended.data[index] = self.has_ended(&found, is_open, judged)
        return first, before, after, ended

    def shift(self, cnp.ndarray ids not None, cnp.ndarray steps not None, bint clamp):
        """`steps` has one entry for each id."""
        cdef cnp.ndarray shifted = shaped_like(ids, cnp.NPY_INT64)
        cdef int64_t index, wanted, allowed
        cdef Found found
        cdef PyObject** chunks = self.prepare(ids)
        for index in range(cnp.PyArray_SIZE(ids)):
            self.find_in(&found, <ChunkIndex>chunks[index], (<int64_t*>ids.data)[index])
            wanted = (<int64_t*>steps.data)[index]
            allowed = max(found.oldest - found.step, min(wanted, found.newest - found.step))
            (<int64_t*>shifted.data)[index] = id_at(&found, found.step + allowed) if clamp or allowed == wanted else -1
        return shifted

    def discarded(self, cnp.ndarray ids not None):
        cdef cnp.ndarray hidden = shaped_like(ids, cnp.NPY_BOOL)
        cdef int64_t index
        cdef Found found
        cdef PyObject** chunks = self.prepare(ids)
        for index in range(cnp.PyArray_SIZE(ids)):
            self.find_in(&found, <ChunkIndex>chunks[index], (<int64_t*>ids.data)[index])
            hidden.data[index] = self.mark_flags(&found) & MARK_DISCARDED != 0
        return hidden

    def finished(self, cnp.ndarray ids not None):
        """Whether each id's episode has terminated or been truncated."""
        cdef cnp.ndarray finished = shaped_like(ids, cnp.NPY_BOOL)
        cdef int64_t index
        cdef Found found
        cdef Place last
        cdef PyObject** chunks = self.prepare(ids)
        for index in range(cnp.PyArray_SIZE(ids)):
            self.find_in(&found, <ChunkIndex>chunks[index], (<int64_t*>ids.data)[index])
            finished.data[index] = segment_of(&found.links[found.count - 1]).flags & FLAGGED != 0
            if self.view.has_ends and not finished.data[index]:
                self.view.find(&last, id_at(&found, found.newest))
                finished.data[index] = flags_of(self.view, &last) & ENDED != 0
        return finished

    def first_id(self, int64_t id):
        """Of the episode that holds this live id."""
        cdef Found found
        self.view.check_live(id)
        self.find(&found, id)
        return id_at(&found, found.oldest)

    def was_cut(self, int64_t id):
        """Whether a discard has cut the episode of this id, which may be evicted. Once its chunk is gone, nothing tells."""
        cdef Found found
        if not self.view.firsts[0] <= id < self.view.head:
            return False
        self.find(&found, id)
        return self.mark_flags(&found) & MARK_CUT != 0

    def mark(self, int64_t id):
        """The first id of the episode's newest segment, its last id, its mark's flags, and its labels.

        The labels are None if the episode has no mark.
        """
        cdef Found found
        self.view.check_live(id)
        self.find(&found, id)
        cdef uint32_t flags = self.mark_flags(&found)
        cdef Link* link = self.marked_link(&found)
        if link != NULL:
            labels = self.marks.labels((<ChunkIndex>link.chunk).serial, segment_of(link).mark_offset)
        else:
            labels = (self.inherited or {}).get(found.links[0].first_id, (0, None))[1]
        return found.links[found.count - 1].first_id, id_at(&found, found.newest), flags, labels

    def describe(self, int64_t id, is_open):
        """The episode's ids in pieces, its summed rewards, its last flags, whether it has ended, and its start left."""
        cdef cnp.ndarray sums = np.zeros(self.view.layout.reward_count)
        cdef int64_t index, skip
        cdef Found found
        cdef Place last
        cdef Link* link
        self.view.check_live(id)
        self.find(&found, id)
        pieces = []
        for index in range(found.count):
            link = &found.links[index]
            skip = max(found.oldest - link.base, 0)
            if skip < segment_of(link).count:
                pieces.append((<ChunkIndex>link.chunk).ids(segment_of(link), skip))
                self.add_rewards(<double*>sums.data, link, skip)
        self.view.find(&last, id_at(&found, found.newest))
        whole = segment_of(found.links).flags & BEGINS and found.oldest == found.links[0].base
        return pieces, sums, flags_of(self.view, &last) & ENDED, self.has_ended(&found, is_open, {}), not whole

    cdef int add_rewards(self, double* sums, const Link* link, int64_t skip) except -1:
        cdef ChunkIndex chunk = <ChunkIndex>link.chunk
        cdef int64_t index, number, numbers = self.view.layout.reward_count
        cdef const uint8_t* rewards
        cdef Place place
        if skip == 0:
            chunk.add_up(self.view)
            for number in range(numbers):
                sums[number] += chunk.sums[link.segment * numbers + number]
            return 0
        for index in range(skip, segment_of(link).count):
            self.view.find(&place, chunk.first + row_at(chunk, segment_of(link), index))
            rewards = rewards_of(self.view, &place)
            for number in range(numbers):
                sums[number] += read_reward(rewards, &self.view.layout.rewards[number])
        return 0

    cdef bint has_ended(self, Found* found, is_open, dict judged) except -1:
        cdef Place last
        if found.closed or self.mark_flags(found) & (ENDED | MARK_CUT):
            return True
        self.view.find(&last, id_at(found, found.newest))
        if last.id not in judged:
            judged[last.id] = not is_open(last.id, (<Row*>last.row).marks >> 8)
        return judged[last.id]

    cdef PyObject** prepare(self, cnp.ndarray ids) except NULL:
        """Check the ids, and fetch what they need in passes, so that the cache misses overlap.

        Returns each id's ChunkIndex, which is good until the next call.
        """
        cdef int64_t index, count = cnp.PyArray_SIZE(ids)
        cdef const int64_t* given = <int64_t*>ids.data
        cdef ChunkIndex chunk
        if self.prepared is None or not count < cnp.PyArray_SIZE(self.prepared) <= max(4 * count, KEPT_IDS):
            self.prepared = new_vector(count + 1, cnp.NPY_INTP)
        cdef PyObject** chunks = <PyObject**>self.prepared.data
        for index in range(count):
            if not self.view.first <= given[index] < self.view.head:
                self.view.check_live(given[index])
            chunk = self.chunk_of(given[index])
            chunks[index] = <PyObject*>chunk
        for index in range(count):
            prefetch(step_of(chunks[index], given[index]))
        for index in range(count):
            prefetch(&(<ChunkIndex>chunks[index]).segments[step_of(chunks[index], given[index]).segment])
        return chunks

    cdef inline ChunkIndex chunk_of(self, int64_t id):
        cdef int64_t index = self.view.chunk_of(id)
        cdef ChunkIndex chunk = <ChunkIndex>self.chunks[index]
        if chunk is None or chunk.first + chunk.scanned < min(self.view.head, self.view.firsts[index + 1]):
            return self.scanned(index)
        return chunk

    cdef ChunkIndex scanned(self, int64_t index):
        cdef View view = self.view
        cdef ChunkIndex chunk = self.chunks[index]
        cdef Chunk earlier
        if chunk is None:
            chunk = self.chunks[index] = ChunkIndex(view.chunks[index].files.serial, view.firsts[index], self.allocate)
            # A writer that labels each episode would otherwise count all that it has written as its resident memory.
            if 0 < index == view.count - 1 and self.chunks[index - 1] is not None:
                earlier = view.chunks[index - 1]
                if earlier.rows is not None:
                    earlier.rows.unmap_pages()
        self.head, self.marks_stamp = view.head, self.marks_stamp + 1
        try:
            chunk.scan(view, index, min(view.head, view.firsts[index + 1]) - chunk.first)
        except BaseException:
            self.forget()  # all of them, because their chains may lead to this one
            raise
        return chunk

    cdef int find(self, Found* found, int64_t id) except -1:
        return self.find_in(found, self.chunk_of(id), id)

    cdef int find_in(self, Found* found, ChunkIndex chunk, int64_t id) except -1:
        cdef Step step = chunk.steps[id - chunk.first]
        cdef Segment* segment = &chunk.segments[step.segment]
        cdef Chain* chain = segment.chain
        cdef bint may_go_on = not segment.flags & CLOSED and chunk.first + chunk.scanned < self.view.head
        if chain == NULL and (may_go_on or not segment.flags & BEGINS):
            chain = self.chain_from(chunk.first + segment.first)
        found.chain = chain
        if chain == NULL:
            found.only = Link(chunk.first + segment.first, 0, <PyObject*>chunk, step.segment)
            found.links, found.count, found.closed = &found.only, 1, segment.flags & CLOSED
        else:
            self.update_chain(chain)
            if segment.chain != chain:
                self.damaged(id)
            found.links, found.count, found.closed = chain.links, chain.count, chain.closed
        found.step, found.oldest = segment.base + step.index, found.links[0].base
        found.newest = found.links[found.count - 1].base + segment_of(&found.links[found.count - 1]).count - 1
        if found.links[0].first_id < self.view.first:
            self.skip_evicted(found)
        return 0

    cdef void skip_evicted(self, Found* found) noexcept:
        cdef int64_t middle, live = found.step
        while found.oldest < live:
            middle = (found.oldest + live) // 2
            if id_at(found, middle) < self.view.first:
                found.oldest = middle + 1
            else:
                live = middle

    cdef int damaged(self, int64_t id) except -1:
        cdef Place place
        self.view.find(&place, id)
        return self.view.damaged(&place, False)

    cdef Chain* chain_from(self, int64_t id) except NULL:
        """The chain of an earlier segment of this episode, or else a new one that begins with its oldest."""
        cdef ChunkIndex chunk
        cdef Segment* segment
        cdef Place place
        cdef int64_t back
        while True:
            chunk = self.chunk_of(id)
            segment = &chunk.segments[chunk.steps[id - chunk.first].segment]
            if segment.chain != NULL:
                return segment.chain
            self.view.find(&place, chunk.first + segment.first)
            back = (<Row*>place.row).back
            if segment.flags & BEGINS or back == 0 or place.id - back < self.view.firsts[0]:
                break
            id = place.id - back
        cdef Chain* chain = <Chain*>calloc(1, sizeof(Chain))
        if chain == NULL:
            raise MemoryError
        self.add_link(chain, place.id, 0)
        return chain

    cdef int add_link(self, Chain* chain, int64_t id, int64_t base) except -1:
        cdef ChunkIndex chunk = self.chunk_of(id)
        cdef int64_t number = chunk.steps[id - chunk.first].segment
        if chunk.segments[number].chain != NULL:
            self.damaged(id)
        cdef Link* links = <Link*>realloc(chain.links, (chain.count + 1) * sizeof(Link))
        if links == NULL:
            raise MemoryError
        links[chain.count] = Link(id, base, <PyObject*>chunk, number)
        chain.links, chain.count, chain.users, chain.marks_stamp = links, chain.count + 1, chain.users + 1, 0
        chunk.segments[number].chain, chunk.segments[number].base = chain, base
        return 0

    cdef int update_chain(self, Chain* chain) except -1:
        """Drop the links whose chunks have left, and add those that have come."""
        cdef int64_t gone = 0
        cdef ChunkIndex chunk
        cdef Segment* segment
        cdef Link last
        cdef Place place
        while chain.links[gone].first_id < self.view.firsts[0]:
            gone += 1
        if gone:
            chain.count, chain.marks_stamp = chain.count - gone, 0
            memmove(chain.links, chain.links + gone, chain.count * sizeof(Link))
        while not chain.closed and chain.checked_head != self.view.head:
            last = chain.links[chain.count - 1]
            chunk = self.chunk_of(last.first_id)
            segment = segment_of(&last)
            self.view.find(&place, chunk.first + segment.last)
            if segment.flags & CLOSED:
                chain.closed = True
            elif not self.view.forward_to_later_chunk(&place):
                chain.checked_head = self.view.head
            elif begins_episode(&place):
                chain.closed = True
            else:
                self.add_link(chain, place.id, last.base + segment.count)
        return 0

    cdef uint32_t mark_flags(self, Found* found) except? 0xFFFF:
        cdef Chain* chain = found.chain
        cdef uint32_t flags = 0
        if not self.view.has_marks:
            return 0
        if chain != NULL and chain.marks_stamp == self.marks_stamp:
            return chain.mark_flags
        if self.inherited is None and not segment_of(found.links).flags & BEGINS:
            self.inherited = self.marks.inherited(self.view)
            self.expire(0, self.view.head, True, False)  # a flush may have just carried them over
        cdef Link* link = self.marked_link(found)
        if link != NULL:
            flags = segment_of(link).mark_flags
        elif self.inherited:
            flags = self.inherited.get(found.links[0].first_id, (0, None))[0]
        if chain != NULL:
            chain.mark_flags, chain.marks_stamp = flags, self.marks_stamp
        return flags

    cdef Link* marked_link(self, Found* found) except? NULL:
        """A mark is put on an episode's newest segment, so the newest one that has a mark has the latest."""
        cdef ChunkIndex chunk
        cdef int64_t index
        for index in range(found.count - 1 if self.view.has_marks else -1, -1, -1):
            chunk = <ChunkIndex>found.links[index].chunk
            if not chunk.marks_are_current:
                self.marks.read_into(chunk)
                chunk.marks_are_current = True
            if segment_of(&found.links[index]).mark_offset:
                return &found.links[index]
        return NULL
