// The Hermitian matrix that has the lower triangle of `x`; or with a `shift`, the one that has all
// of `x` below its first `shift` rows, and zeros in both squares on the diagonal.
$ARITHMETIC
$BEGIN
    const i64 column = THREAD_ID % size, line = THREAD_ID / size, row = line % size, matrix = line / size;
    if (matrix >= count) return;
    const i64 i = GREATER(row, column) - shift, j = LESSER(row, column);
    $T value = MAKE(0, 0);
    if (!shift || (i >= 0 && j < shift)) value = x[matrix * x_batch + i * x_row + j * x_column];
    out[THREAD_ID] = row == column ? MAKE(RE(value), 0) : CONJUGATE_IF(row < column, value);
$END
