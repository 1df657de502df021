// Goes from the complex transform behind a real one of `points` points to its half spectrum, or
// back if `inverse`. If `points` is even, the complex signal holds two samples in each element,
// and the transforms of the two interleaved halves are separated, or merged, here.
#define AT(j) x[(row * size + (j)) * inner + column]
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 j = line % length, row = line / length, middle = points / 2;
    if (row >= outer) return;
    $T value;
    if (points % 2) {
        value = AT(j > middle ? points - j : j);
        value.im = j == 0 ? 0 : j > middle ? -value.im : value.im;
    } else {
        $T a = AT(j < size ? j : 0), b = AT(middle - j < size ? middle - j : 0);
        b.im = -b.im;
        if (inverse && j == 0) a.im = b.im = 0;
        const $T odd = ctimes_i_$T(cmul_$T(csub_$T(a, b), roots[j]));
        value = inverse ? cadd_$T(cadd_$T(a, b), odd) : csub_$T(cadd_$T(a, b), odd);
        if (!inverse && (j == 0 || j == middle)) value.im = 0;
    }
    out[THREAD_ID] = value;
$END
