// A tiled matrix product for GPUs. A group computes TILE_M x TILE_N of the result and a thread
// OWN_M x OWN_N of that, in blocks of four. The next tiles of the operands travel through registers
// into a second local buffer while the present ones are multiplied. If it SUBTRACTS, the product is
// taken from what `out` has; with UPPER_ONLY, not in the tiles below the diagonal.
$OPERANDS
#define TILE_M $TILE_M
#define TILE_N $TILE_N
#define TILE_K $TILE_K
#define OWN_M $OWN_M
#define OWN_N $OWN_N
#define THREADS_M (TILE_M / OWN_M)
#define THREADS_N (TILE_N / OWN_N)

// An operand is read WIDTH elements at a time, along k if ALONG_K and else across it.
#define TURNS(TILE, WIDTH) ((TILE * TILE_K / WIDTH + GROUP_SIZE - 1) / GROUP_SIZE)
#define FOR_EACH_READ(TILE, WIDTH, ALONG_K) \
    UNROLL for (int turn = 0; turn < TURNS(TILE, WIDTH); turn++) { \
        const int cell = (thread + turn * GROUP_SIZE) * WIDTH; \
        const int i = ALONG_K ? cell / TILE_K : cell % TILE, k = ALONG_K ? cell % TILE_K : cell / TILE; \
        if (TILE * TILE_K / WIDTH % GROUP_SIZE == 0 || cell < TILE * TILE_K)
#define FETCH(from, LOCATE, held, first, limit, TILE, WIDTH, ALONG_K) \
    FOR_EACH_READ(TILE, WIDTH, ALONG_K) { \
        LOCATE(first + i, next_k + k) \
        held[turn].x = held[turn].y = held[turn].z = held[turn].w = $ZERO; \
        if (inside && first + i < limit && next_k + k < last_k) { \
            if (WIDTH == 4) held[turn] = *(GLOBAL const ${S}x4 *)(from + at); \
            else held[turn].x = from[at]; \
        } \
    }}
// Without the `&`, rusticl 22 takes a row of complex numbers for its first one, whatever `i` is.
#define STAGE(tile, held, TILE, WIDTH, ALONG_K) \
    FOR_EACH_READ(TILE, WIDTH, ALONG_K) { \
        LOCAL $T *cell_in_tile = (LOCAL $T *)&tile[side][k] + i; \
        ${T}x4 four; \
        four.x = $UNPACK(held[turn].x); four.y = $UNPACK(held[turn].y); \
        four.z = $UNPACK(held[turn].z); four.w = $UNPACK(held[turn].w); \
        if (WIDTH == 4 && !ALONG_K) tile[side][k][i / 4] = four; \
        else cell_in_tile[0] = four.x; \
        if (WIDTH == 4 && ALONG_K) { \
            cell_in_tile[TILE + 4] = four.y; \
            cell_in_tile[2 * (TILE + 4)] = four.z; \
            cell_in_tile[3 * (TILE + 4)] = four.w; \
        } \
    }}
#define FETCH_BOTH \
    FETCH(left_operand, LOCATE_A, held_a, first_m, rows, TILE_M, $A_WIDTH, $A_ALONG_K) \
    FETCH(right_operand, LOCATE_B, held_b, first_n, columns, TILE_N, $B_WIDTH, $B_ALONG_K)
#define SPREAD(values, OWN, tile, position, THREADS) \
    UNROLL for (int block = 0; block < OWN / 4; block++) { \
        const ${T}x4 four = tile[side][k][position + block * THREADS]; \
        values[4 * block] = four.x; values[4 * block + 1] = four.y; \
        values[4 * block + 2] = four.z; values[4 * block + 3] = four.w; \
    }
#define EACH_FOUR \
    UNROLL for (int m = 0; m < OWN_M; m++) UNROLL for (int n = 0; n < OWN_N; n += 4) { \
        const INDEX row = first_m + (thread_m + m / 4 * THREADS_M) * 4 + m % 4; \
        const INDEX column = first_n + (thread_n + n / 4 * THREADS_N) * 4; \
        const int is_inside = row < rows && column < columns && !is_spared; \
        GLOBAL $OUT *cells = result + (is_inside ? row * out_row + column : 0); \
        if (is_inside)

$BEGIN
    SHARED ${T}x4 tile_a[2][TILE_K][TILE_M / 4 + 1];  // the spare column spreads the memory banks
    SHARED ${T}x4 tile_b[2][TILE_K][TILE_N / 4 + 1];
    // Each 32 threads take a patch of 4 x 8 blocks, whose operands local memory serves in one go.
    const int thread = LOCAL_ID, across = LESSER(THREADS_N, 8), patch = thread / (4 * across);
    const int thread_m = patch / (THREADS_N / across) * 4 + thread / across % 4;
    const int thread_n = patch % (THREADS_N / across) * across + thread % across;
    const INDEX tiles_m = (rows + TILE_M - 1) / TILE_M, tiles_n = (columns + TILE_N - 1) / TILE_N;
    const INDEX group = GROUP_ID, job = group / (tiles_m * tiles_n);
    const INDEX first_n = group % tiles_n * TILE_N, first_m = group / tiles_n % tiles_m * TILE_M;
    const INDEX batch = job % batches, part = job / batches;
    const int is_spared = $UPPER_ONLY && first_n + TILE_N <= first_m;
    const INDEX last_k = is_spared ? 0 : LESSER((part + 1) * part_depth, depth);
    INDEX next_k = part * part_depth;

    $T total[OWN_M][OWN_N];
    UNROLL for (int m = 0; m < OWN_M; m++) UNROLL for (int n = 0; n < OWN_N; n++) total[m][n] = $ZERO;
    GLOBAL $OUT *result = out + part * (batches * rows * columns) + batch * out_batch;
#if $SUBTRACTS
    EACH_FOUR {
        if ($OUT_WIDTH == 4) {
            const ${T}x4 four = *(GLOBAL ${T}x4 *)cells;
            total[m][n] = four.x; total[m][n + 1] = four.y; total[m][n + 2] = four.z; total[m][n + 3] = four.w;
        } else {
            UNROLL for (int j = 0; j < 4; j++) if (column + j < columns) total[m][n + j] = cells[j];
        }
    }}
#endif
    ${S}x4 held_a[TURNS(TILE_M, $A_WIDTH)], held_b[TURNS(TILE_N, $B_WIDTH)];
    FETCH_BOTH
    for (int side = 0; next_k < last_k; side ^= 1) {
        STAGE(tile_a, held_a, TILE_M, $A_WIDTH, $A_ALONG_K)
        STAGE(tile_b, held_b, TILE_N, $B_WIDTH, $B_ALONG_K)
        LOCAL_BARRIER;
        next_k += TILE_K;
        FETCH_BOTH
        UNROLL for (int k = 0; k < TILE_K; k++) {
            $T from_a[OWN_M], from_b[OWN_N];
            SPREAD(from_a, OWN_M, tile_a, thread_m, THREADS_M)
            SPREAD(from_b, OWN_N, tile_b, thread_n, THREADS_N)
            UNROLL for (int m = 0; m < OWN_M; m++) UNROLL for (int j = 0; j < OWN_N; j++) {
                const int n = m % 2 ? OWN_N - 1 - j : j;  // to and fro, so a step keeps one operand
                const $T a = from_a[m], b = from_b[n], c = total[m][n];
                total[m][n] = $MULTIPLY_ADD;
            }
        }
    }

    EACH_FOUR {
        if ($OUT_WIDTH == 4) {
            ${OUT}x4 four;
            four.x = $TO_OUT(total[m][n]); four.y = $TO_OUT(total[m][n + 1]);
            four.z = $TO_OUT(total[m][n + 2]); four.w = $TO_OUT(total[m][n + 3]);
            *(GLOBAL ${OUT}x4 *)cells = four;
        } else {
            UNROLL for (int j = 0; j < 4; j++) if (column + j < columns) cells[j] = $TO_OUT(total[m][n + j]);
        }
    }}
$END
