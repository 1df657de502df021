// What both passes of attention share. All their work is products of two square tiles in local
// memory, of which a thread has OWN rows and four columns. Wider heads go in chunks of a tile.
#define TILE $TILE
#define OWN $OWN
#define THREADS_M (TILE / OWN)
#define THREADS_N (TILE / 4)
#define KEY_CHUNKS (($KEY_WIDTH + TILE - 1) / TILE)
#define VALUE_CHUNKS (($VALUE_WIDTH + TILE - 1) / TILE)
#define EACH(name, count) UNROLL for (int name = 0; name < (count); name++)
#define PART(four, n) ((n) == 0 ? (four).x : (n) == 1 ? (four).y : (n) == 2 ? (four).z : (four).w)

// Neighbouring threads share a row or a column in pairs, which local memory serves in one go. The
// spare column spreads the memory banks.
#define DECLARE_TILES \
    SHARED ${T}x4 left[TILE][TILE / 4 + 1], right[TILE][TILE / 4 + 1]; \
    const int thread = LOCAL_ID, thread_m = thread / (2 * THREADS_N) * 2 + thread / 2 % 2; \
    const int thread_n = thread / 4 % (THREADS_N / 2) * 2 + thread % 2; \
    const $T scale = BITS_AS_$T(scale_bits);
#define ROW(m) (thread_m + (m) * THREADS_M)
#define KEY(n) (thread_n + (n) * THREADS_N)
#define CELL(tile, m, n) ((LOCAL $T *)&tile[ROW(m)])[KEY(n)]
#define HEAD(table, head) (table + batch * table##_batch + (head) * table##_head)

// Fills a tile from `count` rows of a table, times a factor, and with zeros beyond them.
#define STAGE(tile, from, row_step, count, WIDTH, chunk, factor) \
    EACH(turn, TILE * THREADS_N / GROUP_SIZE) { \
        const int row = thread / THREADS_N + turn * (GROUP_SIZE / THREADS_N); \
        const int column = (chunk) * TILE + thread % THREADS_N * 4; \
        GLOBAL const $S *at = (from) + row * (row_step) + column; \
        ${S}x4 raw; \
        raw.x = raw.y = raw.z = raw.w = 0; \
        if (row < (count) && column < WIDTH) { \
            if ($HAS_VECTORS) raw = *(GLOBAL const ${S}x4 *)at; \
            else { \
                raw.x = at[0]; \
                if (column + 1 < WIDTH) raw.y = at[1]; \
                if (column + 2 < WIDTH) raw.z = at[2]; \
                if (column + 3 < WIDTH) raw.w = at[3]; \
            } \
        } \
        ${T}x4 four; \
        four.x = $UNPACK(raw.x) * (factor); four.y = $UNPACK(raw.y) * (factor); \
        four.z = $UNPACK(raw.z) * (factor); four.w = $UNPACK(raw.w) * (factor); \
        tile[row][thread % THREADS_N] = four; \
    }

// A step takes four terms of each sum. A and B give the factors of term j for row m and column n.
#define PRODUCT(total, depth, LOAD_A, LOAD_B, A, B) \
    _Pragma("unroll 2") for (int k = 0; k < ((depth) + 3) / 4; k++) { \
        ${T}x4 a[OWN], b[4]; \
        EACH(m, OWN) a[m] = LOAD_A; \
        EACH(n, 4) b[n] = LOAD_B; \
        EACH(j, 4) EACH(m, OWN) EACH(n, 4) total[m][n] = $MULTIPLY_ADD(A, B, total[m][n]); \
    }
// left times right transposed, for the rows ROW and the columns KEY.
#define ADD_DOTS(total, depth) \
    PRODUCT(total, depth, left[ROW(m)][k], right[KEY(n)][k], PART(a[m], j), PART(b[n], j))
// `weights` times `table`, for the rows ROW and four neighbouring columns.
#define ADD_PRODUCT(total, weights, table) \
    PRODUCT(total, TILE, weights[ROW(m)][k], table[4 * k + n][thread_n], PART(a[m], j), PART(b[j], n))
// `weights` transposed times `table`, for the rows TURNED_ROW and four neighbouring columns.
#define TURNED_ROW(m) (4 * ROW((m) / 4) + (m) % 4)
#define ADD_TURNED(total, weights, table) \
    PRODUCT(total, TILE, weights[4 * k + m % 4][ROW(m / 4)], table[4 * k + n][thread_n], \
            PART(a[m / 4 * 4 + j], m % 4), PART(b[j], n))
#define CLEAR(total) EACH(m, OWN) EACH(n, 4) total[m][n] = 0;

// The dot products of rows from two tables. The tiles must be free, and are in use afterwards.
#define DOTS(total, a_from, a_step, a_count, a_factor, b_from, b_step, b_count, WIDTH) \
    CLEAR(total) \
    EACH(chunk, (WIDTH + TILE - 1) / TILE) { \
        if (chunk) LOCAL_BARRIER; \
        STAGE(left, a_from, a_step, a_count, WIDTH, chunk, a_factor) \
        STAGE(right, b_from, b_step, b_count, WIDTH, chunk, 1) \
        LOCAL_BARRIER; \
        ADD_DOTS(total, LESSER(WIDTH - chunk * TILE, TILE)) \
    }

#if $HAS_OFFSETS
#define OFFSET GREATER(LESSER(offsets[batch * offsets_batch], keys), -length)
#else
#define OFFSET fixed_offset
#endif
// How many of the keys the queries before `end` see.
#define SEEN_BY(end) ($IS_CAUSAL ? LESSER(LESSER(end, length) + offset, keys) : keys)

#define MASK_AT(m, n) HEAD(mask, head)[(first_row + ROW(m)) * mask_row + (first_key + KEY(n)) * mask_column]
#if $MASK_KIND == 1
#define WITH_MASK(score, m, n) (MASK_AT(m, n) ? (score) : -INFINITY)
#elif $MASK_KIND == 2
#define WITH_MASK(score, m, n) ((score) + ($T)$FROM_MASK(MASK_AT(m, n)))
#else
#define WITH_MASK(score, m, n) (score)
#endif
// A tile has `rows` queries and `columns` keys. Most are whole, and below the diagonal.
#define HIDE(scores) \
    const int lead = $IS_CAUSAL ? LESSER(first_row + offset - first_key, TILE) : TILE; \
    if ($MASK_KIND || lead < TILE || rows < TILE || columns < TILE) EACH(m, OWN) EACH(n, 4) { \
        const int is_seen = ROW(m) < rows && KEY(n) < columns && KEY(n) <= ROW(m) + lead; \
        scores[m][n] = is_seen ? WITH_MASK(scores[m][n], m, n) : -INFINITY; \
    }

// What dropout multiplies a weight by.
#if $DROPS
#define SURVIVAL(m, n) ((i64)(threefry_u64( \
    counters[batch * heads + head] + (first_row + ROW(m)) * keys + first_key + KEY(n), \
    seeds[batch * seeds_batch]) >> 1) > last_dropped ? BITS_AS_$T(boost_bits) : 0)
#else
#define SURVIVAL(m, n) 1
#endif

// Writes a thread's four columns of a row.
#define WRITE_ROW(to, WIDTH, chunk, values, factor) EACH(n, 4) { \
    const int column = (chunk) * TILE + 4 * thread_n + n; \
    if (column < WIDTH) (to)[column] = $PACK(values[n] * (factor)); \
}
