// Solves small systems in registers, a column of `b` to a thread, which eliminates by itself.
// The pivots are those of matrix_lu_panel.c, and one that is zero is reported under `code`.
$ARITHMETIC
#define SIZE $SIZE
#define EACH(i, first, stop) UNROLL for (int i = 0; i <= SIZE; i++) if (i >= (first) && i < (stop))
$BEGIN
    const i64 column = THREAD_ID % columns, matrix = THREAD_ID / columns;
    if (matrix >= count) return;
    $T own[SIZE][SIZE + 1];
    EACH(i, 0, SIZE) {
        EACH(k, 0, SIZE) own[i][k] = a[matrix * a_batch + i * a_row + k * a_column];
        own[i][SIZE] = b[matrix * b_batch + i * b_row + column * b_column];
    }
    int has_zero = 0;
    EACH(j, 0, SIZE) {
        $R largest = -1;
        int best = j;
        EACH(i, j, SIZE) {
            $R measure = fabs(RE(own[i][j])) + fabs(IM(own[i][j]));
            measure = measure == measure ? measure : INFINITY;
            if (measure > largest) largest = measure, best = i;
        }
        has_zero |= largest == 0;
        // Registers can't be indexed, so every row is offered the swap.
        EACH(i, j + 1, SIZE) EACH(k, j, SIZE + 1) {
            const $T upper = own[j][k], lower = own[i][k];
            own[j][k] = i == best ? lower : upper;
            own[i][k] = i == best ? upper : lower;
        }
        EACH(i, j + 1, SIZE) {
            const $T factor = OVER(own[i][j], own[j][j]);
            EACH(k, j + 1, SIZE + 1) own[i][k] = MINUS_PRODUCT(own[i][k], factor, own[j][k]);
        }
    }
    UNROLL for (int j = SIZE - 1; j >= 0; j--) {
        const $T x = OVER(own[j][SIZE], own[j][j]);
        EACH(i, 0, j) own[i][SIZE] = MINUS_PRODUCT(own[i][SIZE], own[i][j], x);
        out[(matrix * SIZE + j) * columns + column] = x;
    }
    if (has_zero && column == 0) report_i64(code, 0, 0, faults);
$END
