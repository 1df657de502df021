// Finds the last pick of each index in two passes. Only the cells that are picked get touched.
$BEGIN
    if (THREAD_ID >= picks) return;
    const i64 at = index[THREAD_ID];
    // A pick that the next one repeats has lost, and need not queue for the cell.
    if (at < 0 || (THREAD_ID + 1 < picks && index[THREAD_ID + 1] == at)) return;
    if (clear) winners[at] = 0;
    else ATOMIC_MAX(winners + at, (u32)THREAD_ID);
$END
