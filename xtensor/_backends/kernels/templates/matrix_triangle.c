// A copy of the lower or the upper triangle, with zeros for the rest. A thread takes STEP rows of a
// column, so that it reads whole stretches of a transposed matrix too.
#define EACH_ROW UNROLL for (int k = 0; k < $STEP; k++)
$BEGIN
    const i64 column = THREAD_ID % columns, line = THREAD_ID / columns;
    const i64 first = line % steps * $STEP, matrix = line / steps;
    if (matrix >= count) return;
    x += matrix * x_batch + column * x_column;
    $T values[$STEP];
    EACH_ROW {
        const i64 row = first + k;
        values[k] = $ZERO;
        if (row < rows && (lower ? column <= row : column >= row)) values[k] = x[row * x_row];
    }
    EACH_ROW if (first + k < rows) out[(matrix * rows + first + k) * columns + column] = values[k];
$END
