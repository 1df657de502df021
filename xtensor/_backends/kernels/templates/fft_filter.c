// The filter of Bluestein's convolution: the conjugate chirp at lags of either sign, scaled.
$BEGIN
    if (THREAD_ID >= length) return;
    const i64 lag = LESSER(THREAD_ID, length - THREAD_ID);
    $T value = $ZERO;
    if (lag < size) value = make_$T(chirp[lag].re, -chirp[lag].im);
    out[THREAD_ID] = cscale_$T(value, BITS_AS_$R(scale));
$END
