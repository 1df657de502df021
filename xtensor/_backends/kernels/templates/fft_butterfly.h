// The transform of the RADIX elements of `v`, whose results go to PUT(r, value). RADIX is an odd
// prime, or a power of two up to 16, and every `step`-th of `roots` is one of its own.
#define TURNED(z, by) make_$T( \
    $MULTIPLY_ADD((z).re, (by).re, -(z).im * (by).im), $MULTIPLY_ADD((z).re, (by).im, (z).im * (by).re))
#define PLUS_SCALED(sum, z, by) make_$T($MULTIPLY_ADD((z).re, by, (sum).re), $MULTIPLY_ADD((z).im, by, (sum).im))
#define REVERSED(r, RADIX) ((((r) & 1) << 3 | ((r) & 2) << 1 | ((r) & 4) >> 1 | ((r) & 8) >> 3) / (16 / RADIX))
#define BUTTERFLY(RADIX, roots, step, PUT) \
    if (RADIX % 2 == 0) { \
        UNROLL for (int stage = 0; stage < 4; stage++) { \
            const int gap = RADIX / 2 >> stage; \
            UNROLL for (int r = 0; r < RADIX; r++) if (gap && !(r & gap)) { \
                const $T difference = csub_$T(v[r], v[r | gap]); \
                const int turn = (r & (gap - 1)) << stage; \
                v[r] = cadd_$T(v[r], v[r | gap]); \
                if (turn == 0) v[r | gap] = difference; \
                else if (4 * turn == RADIX) v[r | gap] = cscale_$T(ctimes_i_$T(difference), (roots)[turn * (step)].im); \
                else v[r | gap] = TURNED(difference, (roots)[turn * (step)]); \
            } \
        } \
        UNROLL for (int r = 0; r < RADIX; r++) PUT(r, v[REVERSED(r, RADIX)]); \
    } else { \
        /* Elements r and RADIX - r meet conjugate roots, so only their sum and difference matter. */ \
        $T total = v[0]; \
        UNROLL for (int r = 1; r <= RADIX / 2; r++) { \
            const $T difference = csub_$T(v[r], v[RADIX - r]); \
            v[r] = cadd_$T(v[r], v[RADIX - r]); \
            v[RADIX - r] = ctimes_i_$T(difference); \
            total = cadd_$T(total, v[r]); \
        } \
        PUT(0, total); \
        UNROLL for (int q = 1; q <= RADIX / 2; q++) { \
            $T even = v[0], odd = $ZERO; \
            UNROLL for (int r = 1; r <= RADIX / 2; r++) { \
                const $T root = (roots)[q * r % RADIX * (step)]; \
                even = PLUS_SCALED(even, v[r], root.re); \
                odd = PLUS_SCALED(odd, v[RADIX - r], root.im); \
            } \
            PUT(q, cadd_$T(even, odd)); \
            PUT(RADIX - q, csub_$T(even, odd)); \
        } \
    }
