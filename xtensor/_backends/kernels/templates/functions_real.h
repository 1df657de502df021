// Scalar functions of integers and real numbers. A kernel gets the ones that it names.

FUNCTION $T ifloordiv_$T($T a, $T b) {
    if (b == 0) return 0;
    if (b == -1) return ($T)(-($U)a);  // the smallest integer would trap
    const $T quotient = a / b;
    return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

FUNCTION $T imod_$T($T a, $T b) {
    if (b == 0 || b == -1) return 0;
    const $T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION $T ipow_$T($T a, $T b) {
    $U result = 1, base = ($U)a;
    for (; b > 0; b >>= 1) {
        if (b & 1) result *= base;
        base *= base;
    }
    return ($T)result;
}

FUNCTION $T mod_$T($T a, $T b) {
    const $T rest = fmod(a, b);
    if (rest == 0) return copysign(0.0$F, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION $T floordiv_$T($T a, $T b) {
    if (b == 0 || !IS_FINITE(a) || !IS_FINITE(b)) return a / b;
    // Going through the exact remainder keeps a rounded quotient from crossing a whole number.
    const $T rest = fmod(a, b);
    const $T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign(0.0$F, a / b);
    const $T whole = floor(quotient);
    return quotient - whole > 0.5$F ? whole + 1 : whole;
}

FUNCTION $T hypot_$T($T a, $T b) {
    // A negligible side is left out: beside the largest double, CUDA's hypot rounds to infinity.
    const $T x = fabs(a), y = fabs(b), size = hypot(a, b);
    return y < x * 1e-8$F ? x : x < y * 1e-8$F ? y : size;
}

FUNCTION $T logaddexp_$T($T a, $T b) {
    if (a == b) return a + 0.693147180559945309$F;  // covers two infinities of one sign
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

FUNCTION $T sigmoid_$T($T a) {
    const $T small = exp(-fabs(a));
    return (a >= 0 ? 1 : small) / (1 + small);
}

FUNCTION b8 report_$T(i64 code, i64 value, i64 limit, GLOBAL i64 *faults) {
    if (faults[0] == 0) {  // the first fault stays until the host has seen it
        faults[0] = code;
        faults[1] = value;
        faults[2] = limit;
    }
    return 0;
}

FUNCTION $T index_step_$T($T flat, $T index, $T size, $T code, GLOBAL i64 *faults) {
    if (index < -size || index >= size) {
        report_$T(code, index, size, faults);
        return -1;
    }
    return flat < 0 ? -1 : flat * size + (index < 0 ? index + size : index);
}
