// A tiled matrix product for CPUs. One work item computes TILE_M x TILE_N of the result: it packs
// panels of both operands, and multiplies them in blocks that fit the vector registers.
$OPERANDS
#define TILE_M $TILE_M
#define TILE_N $TILE_N
#define TILE_K $TILE_K
#define OWN_M $OWN_M
#define OWN_N $OWN_N

$BEGIN
    const INDEX tiles_m = (rows + TILE_M - 1) / TILE_M, tiles_n = (columns + TILE_N - 1) / TILE_N;
    const INDEX group = GROUP_ID, job = group / (tiles_m * tiles_n);
    const INDEX first_n = group % tiles_n * TILE_N, first_m = group / tiles_n % tiles_m * TILE_M;
    const INDEX batch = job % batches, part = job / batches;
    const INDEX last_k = LESSER((part + 1) * part_depth, depth);
    const int count_m = LESSER(rows - first_m, TILE_M), count_n = LESSER(columns - first_n, TILE_N);

    $T total[TILE_M][TILE_N] __attribute__((aligned(64))), panel_a[TILE_M][TILE_K];
    $T panel_b[TILE_K][TILE_N] __attribute__((aligned(64)));
    for (int m = 0; m < TILE_M; m++) for (int n = 0; n < TILE_N; n++) total[m][n] = $ZERO;
    for (int m = count_m; m < TILE_M; m++) for (int k = 0; k < TILE_K; k++) panel_a[m][k] = $ZERO;
    for (int k = 0; k < TILE_K; k++) for (int n = count_n; n < TILE_N; n++) panel_b[k][n] = $ZERO;
    for (INDEX first_k = part * part_depth; first_k < last_k; first_k += TILE_K) {
        const int count_k = LESSER(last_k - first_k, TILE_K);
        for (int m = 0; m < count_m; m += $A_ALONG_K ? 1 : $A_WIDTH)
            for (int k = 0; k < count_k; k += $A_ALONG_K ? $A_WIDTH : 1) {
                LOCATE_A(first_m + m, first_k + k)
                UNROLL for (int j = 0; j < $A_WIDTH; j++)
                    panel_a[m + j * !$A_ALONG_K][k + j * $A_ALONG_K] = inside ? $UNPACK(left_operand[at + j]) : $ZERO;
            }
        for (int k = 0; k < count_k; k++) for (int n = 0; n < count_n; n++) {
            LOCATE_B(first_n + n, first_k + k)
            panel_b[k][n] = inside ? $UNPACK(right_operand[at]) : $ZERO;
        }
        for (int m = 0; m < count_m; m += OWN_M) for (int n = 0; n < count_n; n += OWN_N) {
#if $HAS_VECTORS
            $VECTOR block[OWN_M];
            UNROLL for (int i = 0; i < OWN_M; i++) block[i] = 0;
            for (int k = 0; k < count_k; k++) UNROLL for (int i = 0; i < OWN_M; i++) {
#pragma OPENCL FP_CONTRACT ON
                block[i] += panel_a[m + i][k] * *($VECTOR *)(panel_b[k] + n);
            }
            UNROLL for (int i = 0; i < OWN_M; i++) *($VECTOR *)(total[m + i] + n) += block[i];
#else
            for (int i = 0; i < OWN_M; i++) for (int k = 0; k < count_k; k++) for (int j = 0; j < OWN_N; j++) {
                const $T a = panel_a[m + i][k], b = panel_b[k][n + j], c = total[m + i][n + j];
                total[m + i][n + j] = $MULTIPLY_ADD;
            }
#endif
        }
    }
    GLOBAL $OUT *result = out + part * (batches * rows * columns) + batch * out_batch;
    for (int m = 0; m < count_m; m++) for (int n = 0; n < count_n; n++)
        result[(first_m + m) * out_row + first_n + n] = $TO_OUT(total[m][n]);
$END
