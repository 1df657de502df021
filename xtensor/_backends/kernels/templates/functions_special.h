// Error functions, entropies, Bessel functions and exponential integrals. Every loop has a fixed bound.

FUNCTION $T epsilon_$T(void) {
    return sizeof($T) == 4 ? 0x1p-24$F : 0x1p-53$F;
}

// The normal distribution's tail over its density, fitted to 4 parts in 2^24.
FUNCTION $T tail_ratio_$T($T size) {
    const $T scale = 1 / (size + 2), v = size * scale;
    $T fit = fma(fma(0.0571276248$F, v, -0.0999099985$F), v, -0.0157118142$F);
    fit = fma(fma(fma(fit, v, 0.0372890942$F), v, 0.00573116494$F), v, 0.118786827$F);
    fit = fma(fma(fma(fit, v, 0.0828089267$F), v, -0.191362843$F), v, -0.595773816$F);
    return fma(fit, v, 1.0$F) * scale;
}

// The tail magnifies the rounding of an argument by x^2, so that rounding is taken back.
FUNCTION $T ndtr_$T($T x) {
    if (sizeof($T) == 4) {  // GELU's main cost
        const $T slope = -0.5$F * x, density = (1 + fma(slope, x, -(slope * x))) * exp(slope * x);
        const $T tail = fabs(x) > 15 ? 0 : tail_ratio_$T(fabs(x)) * density;
        return x > 0 ? 1 - tail : tail;
    }
    const $T root = 0.70710678118654752440$F, root_error = -4.8336466567264565e-17$F;
    const $T z = -x * root, lost = fma(-x, root, -z) - x * root_error;
    return 0.5$F * erfc(z) * (z > 1 && z < 30 ? 1 - 2 * z * lost : 1);
}

FUNCTION $T erfcx_$T($T x) {
    if (x < -27) return INFINITY;
    if (x < 8) {
        const $T square = x * x;
        return exp(square) * erfc(x) * (1 + fma(x, x, -square));
    }
    $T fraction = x;  // Laplace's continued fraction
    for (int k = 12; k > 0; k--) fraction = x + 0.5$F * k / fraction;
    return 0.56418958354775628695$F / fraction;
}

FUNCTION $T log_ndtr_$T($T x) {
    if (x > -1) return log1p(-ndtr_$T(-x));
    return log(0.5$F * erfcx_$T(-x * 0.70710678118654752440$F)) - 0.5$F * x * x;
}

FUNCTION $T inverse_erf_$T($T y, $T rest) {
    // The x >= 0 with erf(x) = y and erfc(x) = rest, by Halley's steps on the smaller of the two.
    if (rest <= 0) return rest == 0 ? INFINITY : NAN;
    if (y <= 0.5$F) {
        $T x = 0.88622692545275801365$F * y * (1 + y * y * (0.2618$F + 0.17$F * y * y));
        for (int step = 0; step < 2; step++) {
            const $T newton = (erf(x) - y) * 0.88622692545275801365$F * exp(x * x);
            x -= newton / (1 + x * newton);
        }
        return x;
    }
    // The first guess is Abramowitz and Stegun's 26.2.22. Logarithms keep subnormals accurate.
    const $T target = log(rest), t = sqrt(1.3862944$F - 2 * target);
    $T x = 0.70710678$F * (t - (2.30753$F + 0.27061$F * t) / (1 + t * (0.99229$F + 0.04481$F * t)));
    for (int step = 0; step < 2; step++) {
        const $T scaled = erfcx_$T(x), hazard = 1.1283791670955125739$F / scaled;
        const $T newton = (log(scaled) - x * x - target) / hazard;
        x += newton / (1 + newton * (0.5$F * hazard - x));
    }
    return x;
}

FUNCTION $T erfinv_$T($T y) {
    return copysign(inverse_erf_$T(fabs(y), 1 - fabs(y)), y);
}

FUNCTION $T ndtri_$T($T p) {
    const $T x = inverse_erf_$T(fabs(2 * p - 1), 2 * (p > 0.5$F ? 1 - p : p));
    return copysign(1.41421356237309504880$F * x, p - 0.5$F);
}

FUNCTION $T logit_$T($T p) {
    if (p < 0.25$F || p > 0.75$F) return log(p / (1 - p));
    return log1p((2 * p - 1) / (1 - p));
}

FUNCTION $T rel_entr_$T($T x, $T y) {
    if (x != x || y != y) return NAN;
    if (x <= 0 || y <= 0) return x == 0 && y >= 0 ? 0 : INFINITY;
    const $T ratio = x / y;
    if (ratio > 0.5$F && ratio < 2) return x * log1p((x - y) / y);
    return x * (ratio > 1e-30$F && ratio < 1e30$F ? log(ratio) : log(x) - log(y));
}

FUNCTION $T bessel_$T($T order, $T x, int scaled) {
    // The modified Bessel function of a small whole order; times exp(-|x|) if `scaled`.
    const $T size = fabs(x), sign = fmod(order, 2.0$F) == 1 ? copysign(1.0$F, x) : 1;
    $T term = 1, total = 1;
    if (size < (sizeof($T) == 4 ? 9 : 19) + order * order / 2) {
        for (int k = 1; k < 400 && term > total * epsilon_$T(); k++) {
            term *= size * size / (4 * k * (k + order));
            total += term;
        }
        for (int k = 1; k < 400 && k <= order; k++) total *= size / (2 * k);
        return sign * (scaled ? total * exp(-size) : total);
    }
    for (int k = 1; k < 38 && k < 2 * size && fabs(term) > epsilon_$T(); k++) {
        term *= ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k) / size;
        total += term;
    }
    total *= sign * 0.39894228040143267794$F / sqrt(size);
    if (scaled) return total;
    const $T growth = exp(size / 2);  // in halves, since exp(size) overflows before the result
    return growth * total * growth;
}

FUNCTION $T bessel_j_$T($T order, $T x) {
    // The Bessel function of the first kind, of a small whole order.
    const $T size = fabs(x), sign = fmod(order, 2.0$F) == 1 ? copysign(1.0$F, x) : 1;
    $T term = 1, total = 1;
    if (size < 2) {
        for (int k = 1; k < 14; k++) {
            term *= -size * size / (4 * k * (k + order));
            total += term;
        }
        for (int k = 1; k < 400 && k <= order; k++) total *= size / (2 * k);
        return sign * total;
    }
    if (size < (sizeof($T) == 4 ? 9 : 19) + order * order / 2) {
        // Miller's recurrence, from an order that is negligible; J0 + 2 J2 + 2 J4... = 1 scales it.
        const $T scale = 2 / size;
        $T above = 0, own = 1e-20$F, wanted = 0, sum = 0;
        for (int k = (int)fmin(1.6$F * size + order, 400.0$F) + (sizeof($T) == 4 ? 12 : 24); k > 0; k--) {
            const $T below = k * scale * own - above;
            if (k % 2 == 0) sum += 2 * own;
            if (k - 1 == order) wanted = below;
            above = own;
            own = below;
        }
        return sign * wanted / (sum + own);
    }
    // Hankel's expansion. The phase comes from the sine and cosine of x itself, which is exact.
    $T other = 0;
    for (int k = 1; k < 38 && k < 2 * size && fabs(term) > epsilon_$T(); k++) {
        term *= (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k) / size * (k % 2 ? 1 : -1);
        if (k % 2) other += term;
        else total += term;
    }
    $T cosine = cos(size) + sin(size), sine = sin(size) - cos(size);
    for (int k = 0; k < 400 && k < order; k++) {
        const $T turned = -cosine;
        cosine = sine;
        sine = turned;
    }
    return sign * 0.56418958354775628695$F / sqrt(size) * (total * cosine - other * sine);
}

FUNCTION $T expi_series_$T($T x) {
    $T power = 1, total = 0;
    for (int k = 1; k < 160; k++) {
        power *= x / k;
        total += power / k;
        if (fabs(power) <= k * epsilon_$T() * fabs(total)) break;
    }
    return 0.57721566490153286061$F + log(fabs(x)) + total;
}

FUNCTION $T exp1_$T($T x) {
    if (!(x >= 0)) return NAN;
    if (x <= 1) return -expi_series_$T(-x);
    $T fraction = 0;
    for (int k = 12 + (int)((sizeof($T) == 4 ? 20 : 100) / x); k > 0; k--) fraction = k / (1 + k / (x + fraction));
    return exp(-x) / (x + fraction);
}

FUNCTION $T expi_$T($T x) {
    if (x < 0) return -exp1_$T(-x);
    if (!IS_FINITE(x)) return x;
    if (x < (sizeof($T) == 4 ? 20 : 42)) return expi_series_$T(x);
    $T term = 1, total = 1;
    for (int k = 1; k < 42 && k < x && term > epsilon_$T(); k++) {
        term *= k / x;
        total += term;
    }
    const $T growth = exp(x / 2);  // in halves, since exp(x) overflows before the result
    return growth * (total / x) * growth;
}
