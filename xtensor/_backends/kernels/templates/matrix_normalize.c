// Divides each matrix by the power of two next to its `largest` magnitude, and notes that unit.
// A matrix that isn't finite becomes zeros, with the unit NaN.
$ARITHMETIC
$BEGIN
    const i64 matrix = THREAD_ID / cells;
    if (matrix >= count) return;
    const $R size = largest[matrix];
    const int exponent = size > 0 && IS_FINITE(size) ? ilogb(size) : 0;
    const $T value = x[THREAD_ID];
    out[THREAD_ID] = IS_FINITE(size) ? SHIFTED(value, -exponent) : MAKE(0, 0);
    if (THREAD_ID % cells == 0) units[matrix] = IS_FINITE(size) ? ldexp(1.0$F, exponent) : ($R)NAN;
$END
