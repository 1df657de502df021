// Merges neighbouring sorted runs of `width`. A thread finds by bisection how many elements of
// the left run come before its part of the output, and then merges that part.
#define GOES_BEFORE(a, b) (descending ? SORTS_BEFORE(b, a) : SORTS_BEFORE(a, b))
$BEGIN
    const i64 parts = (size + $PART - 1) / $PART, row = THREAD_ID / parts;
    if (row >= rows) return;
    const i64 base = row * size, begin = THREAD_ID % parts * $PART, done = begin % (2 * width);
    const i64 left = base + begin - done, right = LESSER(left + width, base + size);
    const i64 end = LESSER(right + width, base + size);
    i64 low = GREATER(done - (end - right), 0), high = LESSER(done, right - left);
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const $T a = keys[left + middle], b = keys[right + done - 1 - middle];
        if (GOES_BEFORE(b, a)) high = middle;
        else low = middle + 1;
    }
    i64 i = left + low, j = right + done - low;
    for (i64 at = base + begin; at < LESSER(base + begin + $PART, end); at++) {
        const i64 from = i < right && (j >= end || !GOES_BEFORE(keys[j], keys[i])) ? i++ : j++;
        merged_keys[at] = keys[from];
        if (with_order) merged_order[at] = order[from];
    }
$END
