// Multiplies (outer, size, inner) by `weights` along the middle axis, and crops that to `length`
// or pads it with zeros.
$BEGIN
    const i64 column = THREAD_ID % inner, line = THREAD_ID / inner;
    const i64 j = line % length, row = line / length;
    if (row >= outer) return;
    $T value = $ZERO;
    if (j < size) value = cmul_$T(x[(row * size + j) * inner + column], weights[j]);
    out[THREAD_ID] = value;
$END
