// x[row, index[pick], column] = values[row, pick, column], for the last pick of each index.
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 pick = line % picks, row = line / picks;
    if (row >= outer) return;
    const i64 at = index[pick];
    if (at >= 0 && (!compete || winners[cells[pick]] == pick))
        x[row * outer_step + at * step + column * inner_step] = values[THREAD_ID];
$END
