# Atomic operations and hints to the processor, as GCC and Clang spell them.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef extern from * nogil:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
    #error "diskreplay needs a 64-bit little-endian machine"
    #endif
    #define dr_load(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
    #define dr_store(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
    #define dr_fence() __atomic_thread_fence(__ATOMIC_ACQ_REL)
    #define dr_add(at, value) __atomic_add_fetch(at, value, __ATOMIC_ACQ_REL)
    #define dr_swap(at, old, value) __sync_bool_compare_and_swap(at, old, value)
    /* Without the asm, GCC deletes calls to a function that only prefetches. */
    #define dr_prefetch(at) do { __builtin_prefetch(at); __asm__ volatile(""); } while (0)
    #define dr_high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    #if defined(__x86_64__) && defined(__linux__)
    #define DR_WITH_VECTORS __attribute__((target("avx512dq,avx512vl")))
    #define dr_multiplies_vectors() (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    #else
    #define DR_WITH_VECTORS
    #define dr_multiplies_vectors() 0
    #endif
    """
    int64_t load "dr_load"(int64_t* at)
    void store "dr_store"(int64_t* at, int64_t value)
    uint32_t load32 "dr_load"(uint32_t* at)
    void store32 "dr_store"(uint32_t* at, uint32_t value)
    void fence "dr_fence"()
    int64_t add "dr_add"(int64_t* at, int64_t value)
    bint swap_if "dr_swap"(int64_t* at, int64_t old, int64_t value)
    uint64_t high_product "dr_high_product"(uint64_t a, uint64_t b)
    void prefetch "dr_prefetch"(const void* at)
    int trailing_zeros "__builtin_ctzll"(uint64_t word)
    bint multiplies_vectors "dr_multiplies_vectors"()  # whether a function marked DR_WITH_VECTORS can run here


cdef inline uint32_t read32(const uint8_t* at) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, at, 4)
    return word


cdef inline uint64_t read64(const uint8_t* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline void write32(uint8_t* at, uint32_t word) noexcept nogil:
    memcpy(at, &word, 4)


cdef inline void copy_small(uint8_t* target, const uint8_t* source, int64_t size) noexcept nogil:
    # A call to memcpy costs more than moving a scalar.
    if size == 4:
        memcpy(target, source, 4)
    elif size == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, size)
