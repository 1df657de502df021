// out[matrix, row] = x[matrix, order[matrix, row]]
$BEGIN
    const i64 column = THREAD_ID % columns, line = THREAD_ID / columns, matrix = line / rows;
    if (matrix >= count) return;
    out[THREAD_ID] = x[matrix * x_batch + order[line] * x_row + column * x_column];
$END
