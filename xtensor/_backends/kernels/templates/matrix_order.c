// The order of rows that LAPACK's swaps, counted from 0, lead to, and its sign. Each thread
// follows one row backwards through all the swaps.
$ARITHMETIC
$BEGIN
    const i64 matrix = THREAD_ID / size;
    if (matrix >= count) return;
    int row = THREAD_ID % size, is_odd = 0;
    for (int j = size - 1; j >= 0; j--) {
        const int named = pivots[matrix * size + j];
        const int other = named >= 0 && named < size ? named : j;
        is_odd ^= other != j;
        row = row == j ? other : row == other ? j : row;
    }
    order[THREAD_ID] = row;
    if (THREAD_ID % size == 0) signs[matrix] = MAKE(is_odd ? -1 : 1, 0);
$END
