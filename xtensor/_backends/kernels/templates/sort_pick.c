// A thread finds the next digit of the key of one rank, and its rank among the keys that begin so.
// `counts` has DIGITS for each `sharing` threads. After the last digit, `out` has the element.
$BEGIN
    if (THREAD_ID >= size) return;
    counts += THREAD_ID / sharing * DIGITS;
    i64 rank = ranks[THREAD_ID], digit = 0, before = 0, total = 0;
    for (int n = 0; n < DIGITS - 1; n++) {
        total += counts[n];
        if (total <= rank) digit = n + 1, before = total;
    }
    const $U key = (is_first ? 0 : ($U)prefixes[THREAD_ID]) * DIGITS + digit;
    ranks[THREAD_ID] = rank - before;
    prefixes[THREAD_ID] = key;
    ((GLOBAL $BITS *)out)[THREAD_ID] = ELEMENT(key);
$END
