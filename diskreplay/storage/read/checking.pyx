"""Compares rows, and all the values that they refer to, with their checksums.

Neighbouring values of a stream share most of their frames, so each frame is hashed once.
"""

cimport numpy as cnp
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memmove

from diskreplay.storage.format.checksum cimport hash_and_copy, hash_bytes, mix, row_checksum
from diskreplay.storage.format.layout cimport BLOB, ENDED, IMAGES, INLINE, RAW, Column, Ref, Row, read_ref
from diskreplay.storage.format.slots cimport Slots
from diskreplay.storage.format.wide_checksum cimport hash_four
from diskreplay.storage.read.frames cimport check_bounds, frame_offset, frames_moved, read_blob, read_frames
from diskreplay.storage.read.images cimport hash_files
from diskreplay.storage.read.view cimport (
    Chunk, Mapped, Places, begins_episode, flags_of, forward, previous_in_episode, slots_of,
)
from diskreplay.storage.system.machine cimport multiplies_vectors

cnp.import_array()


cdef int start_checking(Checker* checker, View view) except -1 nogil:
    """Call `stop_checking` afterwards, even if this fails."""
    checker.count, checker.columns = 0, <Hashed*>calloc(view.layout.count + 1, sizeof(Hashed))
    if checker.columns == NULL:
        raise MemoryError
    checker.count = view.layout.count
    return 0


cdef void stop_checking(Checker* checker) noexcept nogil:
    cdef int index
    for index in range(checker.count):
        free(checker.columns[index].frame_hashes)
        free(checker.columns[index].scratch)
    free(checker.columns)


cdef int check_window(
    Checker* checker, View view, const Place* start, const Place* end, int64_t steps, Selection delivered, int64_t index
) except -1 nogil:
    """Raise unless the rows of a window of up to this many steps are sound.

    The values that a selection has left to the checker are `delivered` to its arrays, at this index.
    """
    cdef Place place = start[0]
    cdef int64_t taken = 1
    check_row(checker, view, &place, delivered, index, index if place.id == end.id else -1)
    while taken < steps and not flags_of(view, &place) & ENDED and checked_forward(view, &place, checker):
        check_row(checker, view, &place, delivered, -1, index if place.id == end.id else -1)
        if begins_episode(&place):
            break
        taken += 1
    if place.id < end.id:
        view.damaged(&place, False)
    return 0


def check_around(View view not None, cnp.ndarray ids not None, int64_t before, int64_t after):
    """Raise unless so many steps before and after each id are sound, and so is what stops a walk over them early."""
    cdef Places places = view.locate(ids, True)
    cdef Checker checker
    cdef Place place
    cdef int64_t index, step
    try:
        start_checking(&checker, view)
        for index in range(places.count):
            place = places.at[index]
            if place.row == NULL:
                continue
            check_row(&checker, view, &place, None, -1, -1)
            for step in range(before):
                if not previous_in_episode(view, &place):
                    break
                check_row(&checker, view, &place, None, -1, -1)
            place = places.at[index]
            for step in range(after):
                if not checked_forward(view, &place, &checker):
                    break
                check_row(&checker, view, &place, None, -1, -1)
                if begins_episode(&place):
                    break
    finally:
        stop_checking(&checker)


cdef bint checked_forward(View view, Place* place, Checker* checker) except -1 nogil:
    """Move to the stream's next row. Where there seems to be none, make sure that no flipped bit is hiding it.

    A row's forward link is written later than its checksum, so only the next row's link back can vouch for it.
    """
    cdef int64_t bit, distance, link = (<Row*>place.row).forward, end = min(view.head, view.firsts[place.chunk + 1])
    cdef Place other
    if forward(view, place):
        return True
    for bit in range(33):
        distance = link ^ (<int64_t>1 << bit >> 1)
        if 0 < distance < end - place.id:
            view.find(&other, place.id + distance)
            if distance == link or (<Row*>other.row).back == distance:
                check_row(checker, view, &other, None, -1, -1)
            if (<Row*>other.row).back == distance:
                view.damaged(place, False)
    return False


cdef int check_row(
    Checker* checker, View view, const Place* place, Selection delivered, int64_t own, int64_t following
) except -1 nogil:
    if (<Row*>place.row).checksum != checksum_of(checker, view, place, delivered, own, following):
        with gil:
            files = (<Chunk>view.chunks[place.chunk]).files
            error = files.damage(f"transition {place.id}, with its values, does not match its checksum", False)
            error.id = place.id
            raise error
    if view.has_updates and view.mapped[place.chunk].slots != NULL:
        check_updates(view, place)
    return 0


cdef int check_updates(View view, const Place* place) except -1 with gil:
    cdef Slots slots
    for slots in (<Chunk>view.chunks[place.chunk]).slots.values():
        if not slots.is_sound(place.id - view.firsts[place.chunk]):
            error = slots.files.damage(f"the updated value of transition {place.id} does not match its checksum")
            error.id = place.id
            raise error
    return 0


cdef bint matches_checksum(Checker* checker, View view, const Place* place) except -1 nogil:
    return (<Row*>place.row).checksum == checksum_of(checker, view, place, None, -1, -1)


cdef int64_t checksum_of(
    Checker* checker, View view, const Place* place, Selection delivered, int64_t own, int64_t following
) except -1 nogil:
    """`own` and `following` are the indices at which to deliver those values of the row, or -1."""
    cdef uint64_t content = 0
    cdef const Column* column
    cdef uint8_t* copy
    cdef int64_t at
    cdef int index, side
    for index in range(view.layout.count):
        column = &view.layout.columns[index]
        for side in range((column.kind != INLINE) + column.observed):
            if column.kind == BLOB or column.kind == IMAGES:
                content = mix(content, hash_records(view, place, column, side))
                continue
            copy, at = NULL, following if side else own
            if delivered is not None and delivered.targets[index].is_left_to_checker:
                checker.columns[index].value.unpack = delivered.targets[index].start.unpack
                if at >= 0 and delivered.targets[index].wanted[side]:
                    copy = delivered.targets[index].arrays[side] + at * column.size
            content = mix(content, hash_frames(&checker.columns[index], view, place, column, side, copy))
    return row_checksum(place.row, view.layout.row_size, place.id, content)


cdef uint64_t hash_records(View view, const Place* place, const Column* column, bint following) except? 0 with gil:
    if column.kind == IMAGES:
        return hash_files(view, place, column, following)
    cdef bytes blob = read_blob(view, place, column, following)
    return mix(0, hash_bytes(blob, len(blob)))


cdef uint64_t hash_frames(
    Hashed* last, View view, const Place* place, const Column* column, bint following, uint8_t* copy
) except? 0 nogil:
    """The hash of a value, which is also written to `copy` unless that is NULL."""
    cdef const Mapped* chunk = view.mapped[place.chunk]
    cdef Ref ref = read_ref(place.row, column, following)
    cdef int64_t frame, size = column.frame_size, moved = frames_moved(&last.value, chunk, column, ref)
    cdef int64_t kept = 0 if moved < 0 else column.frames - moved
    cdef uint64_t value = 0
    if last.frame_hashes == NULL:
        last.frame_hashes = <uint64_t*>allocate(column.frames * sizeof(uint64_t))
    if moved > 0:
        memmove(last.frame_hashes, last.frame_hashes + moved, kept * sizeof(uint64_t))
    if column.kind == RAW:
        check_bounds(view, place, column, ref)
        last.value.chunk, last.value.ref = chunk, ref
    elif copy != NULL or moved != 0:
        if copy == NULL:
            if last.scratch == NULL:
                last.scratch = <uint8_t*>allocate(2 * column.size)
            copy = last.scratch + (column.size if last.value.frames == last.scratch else 0)
        read_frames(view, place, column, following, copy, &last.value)
    hash_from(kept, last.frame_hashes, chunk, column, ref, copy)
    for frame in range(column.frames):
        value = mix(value, last.frame_hashes[frame])
    return value


cdef inline void hash_from(
    int64_t frame, uint64_t* hashes, const Mapped* chunk, const Column* column, Ref ref, uint8_t* copy
) noexcept nogil:
    """Hash a value's frames from this one on. Coded frames are in `copy` already; raw ones are all written to it."""
    cdef int64_t index, count, size = column.frame_size
    cdef bint copies = column.kind == RAW and copy != NULL
    cdef const uint8_t* sources[4]
    for index in range(frame if copies else 0):
        memcpy(copy + index * size, chunk.data + frame_offset(column, ref, index), size)
    while frame < column.frames:
        count = 4 if column.frames - frame >= 4 and multiplies_vectors() else 1
        for index in range(count):
            if column.kind == RAW:
                sources[index] = chunk.data + frame_offset(column, ref, frame + index)
            else:
                sources[index] = copy + (frame + index) * size
        if count == 4:
            hash_four(sources, size, copy + frame * size if copies else NULL, hashes + frame)
        else:
            hashes[frame] = hash_and_copy(sources[0], size, copy + frame * size if copies else NULL)
        frame += count


cdef void* allocate(int64_t size) except NULL nogil:
    cdef void* memory = malloc(size + 1)
    if memory == NULL:
        with gil:
            raise MemoryError
    return memory
