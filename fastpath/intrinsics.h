/* What Cython cannot say: unaligned words, branch hints and 16-byte vectors. */
#pragma once
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastpath needs a little-endian processor"
#endif

#define FP_WORD(bits)                                                                           \
    static inline uint##bits##_t fp_load##bits(const void *at) {                                \
        uint##bits##_t word;                                                                    \
        memcpy(&word, at, sizeof word);                                                         \
        return word;                                                                            \
    }                                                                                           \
    static inline void fp_store##bits(void *at, uint##bits##_t word) { memcpy(at, &word, sizeof word); }
FP_WORD(16)
FP_WORD(32)
FP_WORD(64)

#define fp_rarely(condition) __builtin_expect(!!(condition), 0)

/* Both halves of the 128-bit product, folded together. */
static inline uint64_t fp_fold_multiply(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

typedef uint8_t fp_lanes __attribute__((vector_size(16)));
typedef int8_t fp_signed_lanes __attribute__((vector_size(16)));

static inline fp_lanes fp_load_lanes(const void *at) {
    fp_lanes lanes;
    memcpy(&lanes, at, sizeof lanes);
    return lanes;
}

static inline void fp_store_lanes(void *at, fp_lanes lanes) { memcpy(at, &lanes, sizeof lanes); }

static inline fp_lanes fp_equal(fp_lanes lanes, uint8_t byte) { return (fp_lanes)(lanes == byte); }

/* Moved so that `low` is the least signed byte, since SSE2 cannot compare unsigned ones. */
static inline fp_lanes fp_outside(fp_lanes lanes, uint8_t low, uint8_t high) {
    fp_signed_lanes greatest = (fp_signed_lanes){0} + (int8_t)(high - low - 128);
#ifdef __SSE2__
    __asm__("" : "+x"(greatest)); /* With a constant, GCC makes the opposite comparison and then negates it. */
#endif
    return (fp_lanes)((fp_signed_lanes)(lanes + (uint8_t)(128 - low)) > greatest);
}

static inline fp_lanes fp_lower_case(fp_lanes lanes) { return lanes | (~fp_outside(lanes, 'A', 'Z') & 0x20); }

static inline fp_lanes fp_replace(fp_lanes lanes, fp_lanes where, uint8_t byte) {
    return (lanes & ~where) | (where & byte);
}

/* Eight bytes as sixteen hexadecimal digits. */
static inline fp_lanes fp_hex_digits(const void *at) {
    typedef uint64_t halves __attribute__((vector_size(16)));
    typedef uint16_t eight_words __attribute__((vector_size(16)));
    typedef uint16_t sixteen_words __attribute__((vector_size(32)));
    /* GCC widens a whole vector in one instruction, and half of one in three. */
    sixteen_words wide = __builtin_convertvector((fp_lanes)(halves){fp_load64(at), 0}, sixteen_words);
    eight_words words;
    memcpy(&words, &wide, sizeof words);
    fp_signed_lanes nibbles = (fp_signed_lanes)(words >> 4 | (words & 15) << 8);
    return (fp_lanes)(nibbles + '0' + ((nibbles > 9) & ('a' - '0' - 10)));
}

/* One bit for each lane of a comparison's result. */
#ifdef __SSE2__
#include <emmintrin.h>
static inline uint32_t fp_lane_bits(fp_lanes lanes) { return _mm_movemask_epi8((__m128i)lanes); }
#else
static inline uint32_t fp_lane_bits(fp_lanes lanes) {
    uint64_t half[2], tops = 0x8080808080808080, gather = 0x0002040810204081;
    memcpy(half, &lanes, sizeof half);
    return (half[0] & tops) * gather >> 56 | (half[1] & tops) * gather >> 56 << 8;
}
#endif

#if defined(CYTHON_HEX_VERSION) && !defined(FASTPATH_BUILD)
#error "build with fastpath.build.setup: without its check, a stale toolkit would misread our structs"
#endif
