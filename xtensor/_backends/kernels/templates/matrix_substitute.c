// Solves a lower triangle in place, a column of `b` to a thread, and STEP rows at a time.
// Its diagonal comes apart from it, and a zero there is reported under `code`.
$ARITHMETIC
// In steps of a fixed length a GPU's loads overlap. The last step repeats the last row, in vain.
#define STEP 8
#define EACH(i) UNROLL for (int i = 0; i < STEP; i++)
#define ROW(i) LESSER(first + (i), last)
#define A(i, j) CONJUGATE_IF(conjugate, a[(i) * a_row + (j) * a_column])
$BEGIN
    const i64 column = THREAD_ID % columns, matrix = THREAD_ID / columns;
    if (matrix >= count) return;
    const int last = size - 1;
    a += matrix * a_batch;
    b += matrix * b_batch + column * b_column;
    int has_zero = 0;
    for (int first = 0; first <= last; first += STEP) {
        $T x[STEP];
        EACH(i) x[i] = b[ROW(i) * b_row];
        for (int earlier = 0; earlier < first; earlier += STEP) EACH(k) {
            const $T known = b[(earlier + k) * b_row];
            EACH(i) x[i] = MINUS_PRODUCT(x[i], A(ROW(i), earlier + k), known);
        }
        $T factors[STEP][STEP], divisors[STEP];  // all before the first division, which branches
        EACH(i) {
            divisors[i] = CONJUGATE_IF(conjugate, d[matrix * d_batch + ROW(i) * d_row]);
            EACH(k) if (k < i) factors[i][k] = A(ROW(i), ROW(k));
        }
        EACH(i) {
            EACH(k) if (k < i) x[i] = MINUS_PRODUCT(x[i], factors[i][k], x[k]);
            if (!is_unit) x[i] = OVER(x[i], divisors[i]);
            has_zero |= IS_ZERO(divisors[i]);
            if (first + i <= last) b[(first + i) * b_row] = x[i];
        }
    }
    if (has_zero && !is_unit && code && column == 0) report_i64(code, 0, 0, faults);
$END
