// Sums the pieces of each bin: one where its run starts, and one for each further chunk.
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 pick = line % picks, row = line / picks;
    if (row >= outer) return;
    const i64 bin = bins[pick];
    if (bin < 0 || (pick > 0 && bins[pick - 1] == bin)) return;
    $T a = pieces[THREAD_ID];
    i64 next = (pick / chunk_size + 1) * chunk_size;
    for (; next < picks && bins[next] == bin; next += chunk_size) {
        const $T b = pieces[(row * picks + next) * inner + column];
        a = $COMBINE;
    }
    out[(row * size + bin) * inner + column] = a;
$END
