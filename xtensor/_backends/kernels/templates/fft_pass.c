// One pass of Stockham's algorithm over (outer, size, inner): a thread joins one element from each
// of RADIX transforms of length `span`.
#define RADIX $RADIX
#define PUT(r, value) out[(r) * span * inner] = cscale_$T(value, factor)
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
        UNROLL for (int r = 1; r < RADIX; r++) v[r] = TURNED(v[r], roots[r * k * root_step]);
    }
    BUTTERFLY(RADIX, roots, share, PUT)
$END
