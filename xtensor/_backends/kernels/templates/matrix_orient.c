// Negates those of the first `width` columns of Q for which the diagonal of R is negative.
$ARITHMETIC
$BEGIN
    const i64 column = THREAD_ID % columns, matrix = THREAD_ID / columns / rows;
    if (matrix >= count || column >= width) return;
    const $R sign = RE(r[matrix * r_batch + column * (r_row + r_column)]);
    q[THREAD_ID] = TIMES_REAL(q[THREAD_ID], sign < 0 ? -1 : sign >= 0 ? 1 : sign);
$END
