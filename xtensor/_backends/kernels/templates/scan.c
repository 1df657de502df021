// Running totals of (outer, size, inner), a chunk of one line to a thread. The first pass keeps
// only each chunk's total; the second starts each chunk from the running total of those.
$BEGIN
    const i64 column = THREAD_ID % inner, line_chunk = THREAD_ID / inner;
    const i64 chunk = line_chunk % chunks, row = line_chunk / chunks;
    if (row >= outer) return;
    const i64 start = chunk * chunk_size, stop = LESSER(start + chunk_size, size);
    const int has_carry = !totals_only && chunk > 0;
    $T a = has_carry ? totals[THREAD_ID - inner] : x[(row * size + start) * inner + column];
    for (i64 step = start; step < stop; step++) {
        const i64 at = (row * size + step) * inner + column;
        const $T b = x[at];
        if (has_carry || step > start) a = $COMBINE;
        if (!totals_only) out[at] = a;
    }
    if (totals_only) totals[THREAD_ID] = a;
$END
