# The hashes that `hash_and_copy` gives, of four frames at once. Call it only if the processor `multiplies_vectors`.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from diskreplay.storage.format.checksum cimport Lanes, finish_hash

cdef extern from * nogil:
    """
    DR_WITH_VECTORS static inline void dr_mix_four(const uint8_t** frames, int64_t size, uint8_t* copy, void* lanes) {
        typedef uint64_t vector __attribute__((vector_size(32)));
        vector states[4] = {{1, 2, 3, 4}, {1, 2, 3, 4}, {1, 2, 3, 4}, {1, 2, 3, 4}}, words;
        const uint8_t* starts[4] = {frames[0], frames[1], frames[2], frames[3]};
        for (int64_t at = 0; at + 32 <= size; at += 32) {
            for (int frame = 0; frame < 4; frame++) {
                memcpy(&words, starts[frame] + at, 32);
                states[frame] = (states[frame] ^ words) * 0x9E3779B97F4A7C15ULL;
                states[frame] ^= states[frame] >> 32;
                if (copy) {
                    __builtin_prefetch(starts[frame] + at + 1024);
                    __builtin_prefetch(copy + frame * size + at + 1024);
                    memcpy(copy + frame * size + at, &words, 32);
                }
            }
        }
        memcpy(lanes, states, sizeof(states));
    }
    """
    void mix_four "dr_mix_four"(const uint8_t** frames, int64_t size, uint8_t* copy, void* lanes)


cdef inline void hash_four(const uint8_t** frames, int64_t size, uint8_t* copy, uint64_t* hashes) noexcept nogil:
    cdef Lanes lanes[4]
    cdef int frame
    mix_four(frames, size, copy, lanes)
    for frame in range(4):
        hashes[frame] = finish_hash(lanes[frame], frames[frame], size, NULL if copy == NULL else copy + frame * size)
