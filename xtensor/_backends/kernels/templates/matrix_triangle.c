// A copy of the lower or the upper triangle, with zeros for the rest.
$BEGIN
    const i64 column = THREAD_ID % columns, line = THREAD_ID / columns;
    const i64 row = line % rows, matrix = line / rows;
    if (matrix >= count) return;
    $T value = $ZERO;
    if (lower ? column <= row : column >= row) value = x[matrix * x_batch + row * x_row + column * x_column];
    out[THREAD_ID] = value;
$END
