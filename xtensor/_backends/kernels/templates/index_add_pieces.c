// The picks are sorted by bin and cut into chunks. This sums each run of one bin within a chunk,
// and leaves the sum where the run starts.
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 pick = line % picks, row = line / picks;
    if (row >= outer || (pick % chunk_size && bins[pick - 1] == bins[pick])) return;
    const i64 stop = LESSER((pick / chunk_size + 1) * chunk_size, picks);
    $T a = x[(row * picks + order[pick]) * inner + column];
    for (i64 next = pick + 1; next < stop && bins[next] == bins[pick]; next++) {
        const $T b = x[(row * picks + order[next]) * inner + column];
        a = $COMBINE;
    }
    pieces[THREAD_ID] = a;
$END
