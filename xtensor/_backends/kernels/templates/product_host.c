// Matrix products on the host. A block of ROWS x COLUMNS results stays in vector registers, while
// STEP rows of the right operand's columns lie packed in the cache. The sizes are macros.
#define STEP 128

// A unit is COLUMNS columns of ROWS_IN_UNIT rows of one product.
void run(void **pointers, i64 first, i64 last) {
    const i64 panels = (WIDTH + COLUMNS - 1) / COLUMNS, bands = (HEIGHT + ROWS_IN_UNIT - 1) / ROWS_IN_UNIT;
    for (i64 unit = first; unit < last; unit++) {
        const i64 column = unit % panels * COLUMNS, top = unit / panels % bands * ROWS_IN_UNIT, batch = unit / panels / bands;
        const i64 bottom = LESSER(top + ROWS_IN_UNIT, HEIGHT);
        const int width = WIDTH % COLUMNS ? LESSER(WIDTH - column, COLUMNS) : COLUMNS;
        const $T *a = (const $T *)pointers[0] + batch * A_BATCH;
        const $T *b = (const $T *)pointers[1] + batch * B_BATCH + column * B_COLUMN;
        $T packed[STEP][COLUMNS] __attribute__((aligned(64)));
        Vector totals[ROWS_IN_UNIT][2] __attribute__((aligned(64)));
        for (i64 start = 0; start < DEPTH; start += STEP) {
            const int depth = LESSER(DEPTH - start, STEP);
            for (int k = 0; k < depth; k++) {
                SIMD for (int n = 0; n < width; n++) packed[k][n] = b[(start + k) * B_ROW + (i64)n * B_COLUMN];
                for (int n = width; n < COLUMNS; n++) packed[k][n] = 0;
            }
            for (i64 m = top; m < bottom; m += ROWS) {
                const $T *from[ROWS];  // spare rows repeat the last one
                EACH_ROW from[row] = a + (HEIGHT % ROWS ? LESSER(m + row, HEIGHT - 1) : m + row) * A_ROW + start * A_COLUMN;
                Vector left[ROWS] = {0}, right[ROWS] = {0};
                for (i64 k = 0; k < depth; k++) {
                    const Vector *factor = (const Vector *)packed[k];
                    EACH_ROW left[row] += from[row][k * A_COLUMN] * factor[0], right[row] += from[row][k * A_COLUMN] * factor[1];
                }
                Vector (*total)[2] = totals + (m - top);
                if (start) EACH_ROW total[row][0] += left[row], total[row][1] += right[row];
                else EACH_ROW total[row][0] = left[row], total[row][1] = right[row];
            }
        }
        for (i64 m = top; m < bottom; m++)
            __builtin_memcpy(($T *)pointers[2] + (batch * HEIGHT + m) * WIDTH + column, totals[m - top], width * sizeof($T));
    }
}
