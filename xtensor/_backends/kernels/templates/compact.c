// The positions of the true elements, a chunk of the mask to a thread. The first pass only counts
// them; the second writes them from where the running total of those counts says.
$BEGIN
    const i64 start = THREAD_ID * chunk_size, stop = LESSER(start + chunk_size, size);
    if (start >= size) return;
    i64 rank = counts_only || THREAD_ID == 0 ? 0 : ends[THREAD_ID - 1];
    for (i64 at = start; at < stop; at++) {
        if (!mask[at]) continue;
        if (!counts_only) out[rank] = at;
        rank++;
    }
    if (counts_only) out[THREAD_ID] = rank;
$END
