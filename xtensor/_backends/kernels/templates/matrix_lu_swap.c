// Repeats a panel's row swaps in the other columns of a column-major square, one to a thread.
$BEGIN
    const i64 column = THREAD_ID % size, matrix = THREAD_ID / size;
    if (matrix >= count || (column >= first && column < first + width)) return;
    a += THREAD_ID * size;
    for (i64 j = first; j < first + width; j++) {
        const i64 place = pivots[matrix * size + j];
        const $T held = a[j];
        a[j] = a[place];
        a[place] = held;
    }
$END
