// out[j] = exp(direction * 2 pi i * p / period), where p is j, or its square for a chirp.
// Whole quarter turns come off in integers, so every root is as accurate as a small angle's.
// With 4 `copies`, `count` is a quarter of the period, and the other quarters are turns of it.
$BEGIN
    if (THREAD_ID >= count) return;
    const i64 p = is_chirp ? (u64)THREAD_ID * (u64)THREAD_ID % (u64)period : THREAD_ID;
    const i64 quarters = (4 * p + period / 2) / period;
    const $R angle = 1.57079632679489662$F * (($R)(4 * p - quarters * period) / ($R)period);
    $T root = make_$T(cos(angle), sin(angle));
    if (quarters & 1) root = ctimes_i_$T(root);
    if (quarters & 2) root = cscale_$T(root, -1);
    for (int copy = 0; copy < copies; copy++) {
        out[THREAD_ID + copy * count] = make_$T(root.re, direction < 0 ? -root.im : root.im);
        root = ctimes_i_$T(root);
    }
$END
