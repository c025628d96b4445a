/* The worked example's ladder, with a branch, a table look-up and an unmasked value planted. */
#define FIXED
#define x25519 sound_x25519
#include "ladder.c"
#undef x25519

volatile uint32_t sink;
static const uint8_t weights[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};

static inline __attribute__((always_inline)) uint32_t weight(uint32_t x)
{
    return weights[x & 15]; /* lookup */
}

__attribute__((noinline)) void prepare(const uint8_t *scalar)
{
    for (int i = 0; i < 16; i++) {
        if (scalar[i] & 16) /* branch */
            sink = sink * 3 + 1, sink = 0, sink = 0, sink = 0;
    }
    sink = weight(scalar[20]); /* inlined here */
    sink = *(const volatile uint8_t *)&scalar[9]; /* unmasked */
}

void x25519(uint8_t *out, const uint8_t *scalar, const uint8_t *point, const uint8_t *random)
{
    prepare(scalar);
    sound_x25519(out, scalar, point, random);
}
