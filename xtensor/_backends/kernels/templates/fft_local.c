// A pass like that of fft_pass.c, for a large RADIX. A group does the work of LINES threads of that
// one in local memory: in place, in STEPS of small radices, which leave the digits reversed.
#define RADIX $RADIX
#define LINES $LINES
#define CELLS (LINES * RADIX)
#define CELL(n) cells[(n) + (n) / 16 + (n) / 256]  // the gaps spread powers of two over the banks
// Neighbouring threads go ALONG a line if its elements are neighbours in memory, and else across.
#define EACH_CELL(ALONG) \
    UNROLL for (int lap = 0; lap < (CELLS + GROUP_SIZE - 1) / GROUP_SIZE; lap++) { \
        const u32 cell = LESSER(me + lap * GROUP_SIZE, CELLS - 1); \
        const u32 line = ALONG ? cell / RADIX : cell % LINES, r = ALONG ? cell % RADIX : cell / LINES;
#define PUT(q, value) CELL(at + (q) * stride) = (q) && stride > 1 ? cmul_$T(value, roots[(q) * turn_step]) : value
#define STEP(SMALL, LENGTH) \
    for (u32 job = me; job < CELLS / SMALL; job += GROUP_SIZE) { \
        const u32 stride = LENGTH / SMALL, at = job / stride * LENGTH + job % stride; \
        const INDEX turn_step = (INDEX)(job % stride * (RADIX / LENGTH)) * share; \
        $T v[SMALL]; \
        UNROLL for (int q = 0; q < SMALL; q++) v[q] = CELL(at + q * stride); \
        BUTTERFLY(SMALL, RADIX / SMALL * share, PUT) \
    } \
    LOCAL_BARRIER;
$BEGIN
    SHARED $T cells[CELLS + CELLS / 16 + CELLS / 256];
    SHARED INDEX sources[LINES], targets[LINES], turns[LINES];
    const u32 me = LOCAL_ID;
    const INDEX share = size / RADIX, first = (INDEX)GROUP_ID * LINES, last = outer * share * inner - 1;
    for (int line = me; line < LINES; line += GROUP_SIZE) {
        const INDEX item = LESSER(first + line, last), column = item % inner;
        const INDEX j = item / inner % share, row = item / inner / share, k = j % span;
        sources[line] = (row * size + j) * inner + column;
        targets[line] = (row * size + (j - k) * RADIX + k) * inner + column;
        turns[line] = k * root_step;
    }
    LOCAL_BARRIER;
    EACH_CELL($READS_ALONG)
        $T value = x[sources[line] + r * share * inner];
        if ($HAS_SPAN) value = cmul_$T(value, roots[r * turns[line]]);
        if (cell == me + lap * GROUP_SIZE) CELL(line * RADIX + r) = value;
    }
    LOCAL_BARRIER;
    #define DO STEP
    $STEPS
    #undef DO
    #define DO(SMALL, LENGTH) at += rest % SMALL * (LENGTH / SMALL), rest /= SMALL;
    const $R factor = BITS_AS_$R(WORD(0));  // `scale`, with all its bits
    EACH_CELL($WRITES_ALONG)
        u32 at = line * RADIX, rest = r;
        $STEPS
        if (cell == me + lap * GROUP_SIZE && first + line <= last) {
            out[targets[line] + r * span * inner] = cscale_$T(CELL(at), factor);
        }
    }
$END
