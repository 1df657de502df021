// out[row, pick, column] = x[row, index[pick], column]; zero for a bad index.
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 pick = line % picks, row = line / picks;
    if (row >= outer) return;
    const i64 at = index[pick];
    $S value = $ZERO;
    if (at >= 0) value = x[row * outer_step + at * step + column * inner_step];
    out[THREAD_ID] = value;
$END
