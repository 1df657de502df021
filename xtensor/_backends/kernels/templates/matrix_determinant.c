// The sign times the product of the diagonal, a matrix to a thread: that number, or its sign and
// logarithm. The exponent is kept apart, so that no partial product overflows.
$ARITHMETIC
#define EXPONENT_OF(a) (IS_ZERO(a) || !IS_FINITE(LARGER_PART(a)) ? 0 : ilogb(LARGER_PART(a)))
$BEGIN
    if (THREAD_ID >= count) return;
    $T product = signs[THREAD_ID];
    int exponent = 0;
    for (i64 i = 0; i < size; i++) {
        const $T factor = factors[THREAD_ID * size * size + i * (size + 1)];
        const int own = EXPONENT_OF(factor);
        product = TIMES(product, SHIFTED(factor, -own));
        const int carry = EXPONENT_OF(product);
        product = SHIFTED(product, -carry);
        exponent += own + carry;
    }
    if (IS_ZERO(product)) product = MAKE(0, 0);  // without a sign
    if (!as_logarithm) {
        out[THREAD_ID] = SHIFTED(product, exponent);
        return;
    }
    const $R length = MAGNITUDE(product);
    logarithms[THREAD_ID] = log(length) + exponent * 0.693147180559945309$F;
    if (IS_INF(RE(product)) && IM(product) == 0) product = MAKE(RE(product) > 0 ? 1 : -1, 0);
    else if (length != 0) product = OVER_REAL(product, length);
    out[THREAD_ID] = product;
$END
