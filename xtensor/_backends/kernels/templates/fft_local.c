// A pass like that of fft_pass.c, for a large RADIX. A group does the work of LINES threads of that
// one, in steps of small radices. The first reads `x` and the last writes `out`; between them the
// values stay in their cells of local memory, where the digits end up reversed.
// From place TABLE of `twiddles` on, a step has its own roots and then the factors of its results.
#define RADIX $RADIX
#define LINES $LINES
#define CELLS (LINES * RADIX)
#define CELL(n) cells[(n) + (n) / 16 + (n) / 256]  // the gaps spread powers of two over the banks
// Neighbouring threads go ALONG a line if its elements are neighbours in memory, and else across.
#define EACH_JOB(PER_LINE, ALONG) \
    UNROLL for (int lap = 0; lap < (LINES * (PER_LINE) + GROUP_SIZE - 1) / GROUP_SIZE; lap++) { \
        const u32 job = LESSER(me + lap * GROUP_SIZE, LINES * (PER_LINE) - 1); \
        const u32 line = ALONG ? job / (PER_LINE) : job % LINES, j = ALONG ? job % (PER_LINE) : job / LINES; \
        const int is_own = job == me + lap * GROUP_SIZE;
#define TO_CELL(q, value) CELL(at + (q) * stride) = (q) && stride > 1 ? TURNED(value, factors[(q) * stride]) : value
#define IN_PLACE(SMALL, TABLE) \
    GLOBAL const $T *factors = twiddles + TABLE + SMALL + j % stride; \
    if (is_own) { BUTTERFLY(SMALL, twiddles + TABLE, 1, TO_CELL) } \
    } \
    LOCAL_BARRIER;
#define FIRST(SMALL, LENGTH, TABLE) \
    EACH_JOB(RADIX / SMALL, $READS_ALONG) \
        const u32 stride = RADIX / SMALL, at = line * RADIX + j; \
        $T v[SMALL]; \
        UNROLL for (int q = 0; q < SMALL; q++) { \
            v[q] = x[sources[line] + (j + q * stride) * ($READS_ALONG ? 1 : share * inner)]; \
            if ($HAS_SPAN) v[q] = TURNED(v[q], roots[(j + q * stride) * turns[line]]); \
        } \
    IN_PLACE(SMALL, TABLE)
#define MIDDLE(SMALL, LENGTH, TABLE) \
    EACH_JOB(RADIX / SMALL, 1) \
        const u32 stride = LENGTH / SMALL, at = line * RADIX + j / stride * LENGTH + j % stride; \
        $T v[SMALL]; \
        if (is_own) UNROLL for (int q = 0; q < SMALL; q++) v[q] = CELL(at + q * stride); \
    IN_PLACE(SMALL, TABLE)
#define DIGIT(SMALL, LENGTH) at += rest % SMALL * (LENGTH / SMALL), rest /= SMALL;
#define FIND(r) at = line * RADIX, rest = r; $DIGITS
#define TO_OUT(q, value) target[(j + (q) * stride) * ($WRITES_ALONG ? 1 : span * inner)] = cscale_$T(value, factor)
#define LAST(SMALL, LENGTH, TABLE) \
    EACH_JOB(RADIX / SMALL, $WRITES_ALONG) \
        const u32 stride = RADIX / SMALL; \
        u32 FIND(j) \
        $T v[SMALL]; \
        UNROLL for (int q = 0; q < SMALL; q++) v[q] = CELL(at + q); \
        GLOBAL $T *target = out + targets[line]; \
        if (is_own && first + line <= last) { BUTTERFLY(SMALL, twiddles + TABLE, 1, TO_OUT) } \
    }
// In place of LAST, for lines of real samples in pairs: what fft_real.c does, with its `roots`.
#define UNTANGLE(SMALL, LENGTH, TABLE) \
    MIDDLE(SMALL, LENGTH, TABLE) \
    EACH_JOB(RADIX / 2 + 1, 1) \
        u32 FIND(j) \
        const $T a = cscale_$T(CELL(at), factor); \
        FIND(j ? RADIX - j : 0) \
        const $T b = make_$T(CELL(at).re * factor, CELL(at).im * -factor), even = cadd_$T(a, b); \
        const $T odd = ctimes_i_$T(TURNED(csub_$T(a, b), roots[j])); \
        if (is_own && first + line <= last) { \
            GLOBAL $T *target = out + (i64)(first + line) * (RADIX + 1); \
            target[RADIX - j] = make_$T(even.re + odd.re, j ? -even.im - odd.im : 0); \
            target[j] = make_$T(even.re - odd.re, j ? even.im - odd.im : 0); \
        } \
    }
$BEGIN
    SHARED $T cells[CELLS + CELLS / 16 + CELLS / 256];
    SHARED INDEX sources[LINES], targets[LINES], turns[LINES];
    const u32 me = LOCAL_ID;
    const INDEX share = size / RADIX, first = (INDEX)GROUP_ID * LINES, last = outer * share * inner - 1;
    const $R factor = BITS_AS_$R(WORD(0));  // `scale`, with all its bits
    for (int line = me; line < LINES; line += GROUP_SIZE) {
        const INDEX item = LESSER(first + line, last), column = item % inner;
        const INDEX j = item / inner % share, row = item / inner / share, k = j % span;
        sources[line] = (row * size + j) * inner + column;
        targets[line] = (row * size + (j - k) * RADIX + k) * inner + column;
        turns[line] = k * root_step;
    }
    LOCAL_BARRIER;
    $STEPS
$END
