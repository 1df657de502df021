// Sorts each run of $RUN elements of a row. Every element counts those that go before it.
#define GOES_BEFORE(a, b) (descending ? SORTS_BEFORE(b, a) : SORTS_BEFORE(a, b))
$BEGIN
    const i64 position = THREAD_ID % size, row = THREAD_ID / size;
    if (row >= rows) return;
    const i64 start = position - position % $RUN, stop = LESSER(start + $RUN, size);
    const $T key = x[THREAD_ID];
    i64 at = row * size + start;
    for (i64 other = start; other < stop; other++) {
        const $T rival = x[row * size + other];
        at += other < position ? !GOES_BEFORE(key, rival) : GOES_BEFORE(rival, key);
    }
    keys[at] = key;
    if (with_order) order[at] = position;
$END
