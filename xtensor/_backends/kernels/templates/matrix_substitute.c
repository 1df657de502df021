// Solves a lower triangle of at most BLOCK rows in place, a column of `b` to a thread.
// Its diagonal comes apart from it, and a zero there is reported under `code`.
$ARITHMETIC
$BEGIN
    const i64 column = THREAD_ID % columns, matrix = THREAD_ID / columns;
    if (matrix >= count) return;
    a += matrix * a_batch;
    b += matrix * b_batch + column * b_column;
    $T x[$BLOCK];
    for (int i = 0; i < size; i++) x[i] = b[i * b_row];
    for (int i = 0; i < size; i++) {
        $T value = x[i];
        for (int k = 0; k < i; k++) {
            const $T factor = CONJUGATE_IF(conjugate, a[i * a_row + k * a_column]);
            value = MINUS_PRODUCT(value, factor, x[k]);
        }
        if (!is_unit) {
            const $T divisor = CONJUGATE_IF(conjugate, d[matrix * d_batch + i * d_row]);
            if (code && column == 0 && IS_ZERO(divisor)) report_i64(code, 0, 0, faults);
            value = OVER(value, divisor);
        }
        x[i] = value;
    }
    for (int i = 0; i < size; i++) b[i * b_row] = x[i];
$END
