// Solves a lower triangle of at most SIDE rows in place, a column of `b` to a thread.
// Its diagonal comes apart from it, and a zero there is reported under `code`.
$ARITHMETIC
// With a fixed number of steps a GPU's loads overlap. The extra ones repeat the last row, in vain.
#define STEPS ($IS_FIXED ? $SIDE : size)
#define INSIDE(i) LESSER(i, last)
$BEGIN
    const i64 column = THREAD_ID % columns, matrix = THREAD_ID / columns;
    if (matrix >= count) return;
    const int last = size - 1;
    a += matrix * a_batch;
    b += matrix * b_batch + column * b_column;
    $T x[$SIDE];
    int has_zero = 0;
    UNROLL for (int i = 0; i < STEPS; i++) x[i] = b[INSIDE(i) * b_row];
    UNROLL for (int i = 0; i < STEPS; i++) {
        $T value = x[i];
        UNROLL for (int k = 0; k < i; k++) {
            const $T factor = a[INSIDE(i) * a_row + INSIDE(k) * a_column];
            value = MINUS_PRODUCT(value, CONJUGATE_IF(conjugate, factor), x[k]);
        }
        const $T divisor = CONJUGATE_IF(conjugate, d[matrix * d_batch + INSIDE(i) * d_row]);
        has_zero |= IS_ZERO(divisor);
        x[i] = is_unit ? value : OVER(value, divisor);
    }
    if (has_zero && !is_unit && code && column == 0) report_i64(code, 0, 0, faults);
    UNROLL for (int i = 0; i < STEPS; i++) if (i < size) b[i * b_row] = x[i];
$END
