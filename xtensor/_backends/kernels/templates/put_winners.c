// Finds the last pick of each index in two passes. Only the cells that are picked get touched.
$BEGIN
    if (THREAD_ID >= picks || index[THREAD_ID] < 0) return;
    if (clear) winners[index[THREAD_ID]] = 0;
    else ATOMIC_MAX(winners + index[THREAD_ID], (u32)THREAD_ID);
$END
