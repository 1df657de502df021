// One pass of Stockham's algorithm over (outer, size, inner): a thread joins one element from each
// of RADIX transforms of length `span`. RADIX is an odd prime, or a power of two up to 16.
#define RADIX $RADIX
#define PUT(r, value) out[(r) * span * inner] = cscale_$T(value, factor)
#define REVERSED(r) ((((r) & 1) << 3 | ((r) & 2) << 1 | ((r) & 4) >> 1 | ((r) & 8) >> 3) / (16 / RADIX))
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner, share = size / RADIX;
    const i64 j = line % share, row = line / share, k = j % span;
    if (row >= outer) return;
    x += (row * size + j) * inner + column;
    out += (row * size + (j - k) * RADIX + k) * inner + column;
    const $R factor = BITS_AS_$R(scale);
    $T v[RADIX];
    UNROLL for (int r = 0; r < RADIX; r++) v[r] = x[r * share * inner];
    if (span > 1) {
        UNROLL for (int r = 1; r < RADIX; r++) v[r] = cmul_$T(v[r], roots[r * k * root_step]);
    }
#if RADIX % 2 == 0
    UNROLL for (int stage = 0; stage < 4; stage++) {
        const int gap = RADIX / 2 >> stage;
        UNROLL for (int r = 0; r < RADIX; r++) if (gap && !(r & gap)) {
            const $T difference = csub_$T(v[r], v[r | gap]);
            const int turn = (r & (gap - 1)) << stage;
            v[r] = cadd_$T(v[r], v[r | gap]);
            v[r | gap] = turn ? cmul_$T(difference, roots[turn * share]) : difference;
        }
    }
    UNROLL for (int r = 0; r < RADIX; r++) PUT(r, v[REVERSED(r)]);
#else
    // Elements r and RADIX - r meet conjugate roots, so only their sum and difference matter.
    $T total = v[0];
    UNROLL for (int r = 1; r <= RADIX / 2; r++) {
        const $T difference = csub_$T(v[r], v[RADIX - r]);
        v[r] = cadd_$T(v[r], v[RADIX - r]);
        v[RADIX - r] = ctimes_i_$T(difference);
        total = cadd_$T(total, v[r]);
    }
    PUT(0, total);
    UNROLL for (int q = 1; q <= RADIX / 2; q++) {
        $T even = v[0], odd = $ZERO;
        UNROLL for (int r = 1; r <= RADIX / 2; r++) {
            const $T root = roots[q * r % RADIX * share];
            even = cadd_$T(even, cscale_$T(v[r], root.re));
            odd = cadd_$T(odd, cscale_$T(v[RADIX - r], root.im));
        }
        PUT(q, cadd_$T(even, odd));
        PUT(RADIX - q, csub_$T(even, odd));
    }
#endif
$END
