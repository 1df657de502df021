// Each eigenvector of a block in terms of those of its halves, a column of `out` to a thread.
// Going backwards, it undoes the rotations that moved weights from pole to pole.
$ARITHMETIC
// In units of the distance to the nearest pole, so that no square overflows.
#define ELEMENT(i) (weight == 0 ? 0 : weight * (offset / ((poles[i] - origin) - offset)))
$BEGIN
    const i64 block = THREAD_ID / width;
    const int own = THREAD_ID % width;
    FIND_BLOCK(block)
    if (block >= count || own >= length) return;
    poles += start, exact += start, sources += start, cosines += start, sines += start;
    out += block * out_batch + places[start + own];
    const $T origin = origins[start + own], offset = offsets[start + own];
    const int is_kept = exact[own] != 0;
    $T squares = !is_kept, lost = 0;
    _Pragma("unroll 4") for (int i = 0; i < (is_kept ? length : 0); i++) {
        const $T weight = exact[i], element = ELEMENT(i), term = fma(element, element, lost);
        const $T sum = squares + term;
        lost = term - (sum - squares), squares = sum;
    }
    const $T norm = sqrt(squares);
    $T held = 0;
    i64 held_at = -1;
    for (int i = length - 1; i >= 0; i--) {
        const $T weight = exact[i], cosine = cosines[i], sine = sines[i];
        const $T element = is_kept ? ELEMENT(i) / norm : i == own;
        const i64 at = sources[i] * width;
        if (cosine == 0) {
            out[at] = element;
        } else {
            if (held_at >= 0) out[held_at] = sine * element + cosine * held;
            held = cosine * element - sine * held, held_at = at;
        }
    }
    if (held_at >= 0) out[held_at] = held;
$END
