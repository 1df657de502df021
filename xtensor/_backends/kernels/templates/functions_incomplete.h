// The regularized incomplete gamma and beta functions. Each computes the tail that lies away from
// the mean, so that small results keep their digits. Series and continued fractions would need
// ever more terms as the parameters grow; from 100 on, a fixed quadrature takes over.

FUNCTION $T log1p_minus_$T($T x) {
    // log(1 + x) - x
    if (fabs(x) > 0.25$F) return log1p(x) - x;
    const $T z = x / (2 + x);
    $T series = 0;
    for (int k = 21; k > 1; k -= 2) series = (series + 1.0$F / k) * z * z;
    return z * (2 * series - x);
}

FUNCTION $T deviance_$T($T a, $T x, $T gap) {
    // a log(x / a) - gap, where gap = x - a
    return fabs(gap) < 0.5$F * a ? a * log1p_minus_$T(gap / a) : a * log(x / a) - gap;
}

FUNCTION $T tail_integral_$T($T p, $T q, $T ratio, $T slope) {
    // The integral over u > 0 of exp(p L(-u) + q L(ratio u) - slope u), with L = log1p_minus,
    // by the trapezoidal rule after a double-exponential change of variable.
    const $T width = 1 / (fmax(slope, 0.0$F) + hypot(sqrt(p), sqrt(q) * ratio));
    $T total = 0;
    for (int k = -36; k <= 45; k++) {
        const $T t = 0.1$F * k, squeeze = exp(-t), u = width * exp(t - squeeze);
        if (p > 0 && u >= 1) break;
        const $T power = (p > 0 ? p * log1p_minus_$T(-u) : 0) + q * log1p_minus_$T(ratio * u);
        total += exp(power - slope * u) * u * (1 + squeeze);
    }
    return 0.1$F * total;
}

FUNCTION $T gamma_weight_$T($T a, $T x) {
    // x^a exp(-x) / gamma(a + 1)
    if (a < 10) return exp(a * log(x) - x - lgamma(a + 1));
    return 0.39894228040143267794$F / sqrt(a) * exp(deviance_$T(a, x, x - a) - stirling_rest_$T(a));
}

FUNCTION $T small_shape_tail_$T($T a, $T log_lead, $T x, $T bx) {
    // 1 - exp(log_lead) (1 + a sum((x - bx) (2 x - bx) ... (n x - bx) / (n! (a + n)))): the upper
    // tail for a small shape a, where the lower one is all but 1.
    $T term = 1, total = 0;
    for (int n = 1; n < 150 && fabs(term) > epsilon_$T() * fabs(total); n++) {
        term *= x - bx / n;
        total += term / (a + n);
    }
    return -expm1(log_lead) - exp(log_lead) * a * total;
}

FUNCTION $T gamma_tail_$T($T a, $T x, int upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || IS_INF(a)))) return NAN;
    if (a == 0 || IS_INF(x)) return upper ? 0 : 1;
    if (x == 0 || IS_INF(a)) return upper ? 1 : 0;
    const int above = x - a >= 1;
    if (upper && !above && a < 1) {
        return small_shape_tail_$T(a, a * log(x) - log_rising_$T(1, a), 0, x);
    }
    $T tail = gamma_weight_$T(a, x);
    if (a >= 100) {
        const $T slope = (x - a) + 1;
        tail *= a * tail_integral_$T(above ? 0 : a - 1, above ? a - 1 : 0, 1, above ? slope : -slope);
    } else if (above) {  // Legendre's continued fraction, from its far end
        $T fraction = 0;
        for (int k = 30 + (int)(110 / x + a / 3); k > 0; k--) {
            fraction = k * (a - k) / (x - a + 2 * k + 1 + fraction);
        }
        tail *= a / (x - a + 1 + fraction);
    } else {
        $T term = 1, total = 1;
        for (int k = 1; k < 200 && term > total * epsilon_$T(); k++) {
            term *= x / (a + k);
            total += term;
        }
        tail *= total;
    }
    tail = fmin(tail, 1.0$F);
    return above == upper ? tail : 1 - tail;
}

FUNCTION $T beta_fraction_$T($T a, $T b, $T x, $T y, $T gap) {
    // The continued fraction of DiDonato and Morris, by Lentz's method. It takes x near 1 through
    // `gap`, so a huge `a` costs no digits.
    $T value = a / (a + 1) * (gap + 1), forward = value, backward = 0;
    for (int m = 1; m < 400; m++) {
        const $T odd = a + (2 * m - 1), part = m * ((b - m) * x) / odd;
        const $T top = (a + (m - 1)) / odd * ((a + b + (m - 1)) * x) * part;
        const $T bottom = m + part + (a + m) / (odd + 2) * (gap + 1 + m * (1 + y));
        backward = 1 / (bottom + top * backward);
        forward = bottom + top / forward;
        value *= forward * backward;
        if (fabs(forward * backward - 1) <= 2 * epsilon_$T()) break;
    }
    return value;
}

FUNCTION $T beta_tail_$T($T a, $T b, $T x, $T y, int upper) {
    // y is 1 - x, which the caller may know better than a subtraction would.
    if (!(a >= 0 && b >= 0 && x >= 0 && y >= 0) || (a == b && (a == 0 || IS_INF(a)))) return NAN;
    if (a == 0 || IS_INF(b)) return (x > 0) != upper;
    if (b == 0 || IS_INF(a)) return (y == 0) != upper;
    if (x == 0 || y == 0) return (y == 0) != upper;
    const $T lost = (fmax(a, b) - (a + b)) + fmin(a, b);  // in rounding the sum
    // (a + b) (mean - x)
    $T gap = x < y ? fma(-x, a + b, a) - x * lost : fma(y, a + b, -b) + y * lost;
    if (gap < x - y) {
        const $T old_a = a, old_x = x;
        a = b, b = old_a, x = y, y = old_x, gap = -gap, upper = !upper;
    }
    const $T log_x = x < y ? log(x) : log1p(-y), log_y = x < y ? log1p(-x) : log(y);
    if (upper && a < 1) {
        const $T log_lead = a * log_x + log_rising_$T(b, a) - log_rising_$T(1, a);
        return small_shape_tail_$T(a, log_lead, x, b * x);
    }
    $T tail;  // at first x^a y^b / beta(a, b)
    if (a < 10 || b < 10) {
        tail = exp(a * log_x + b * log_y - positive_betaln_$T(a, b));
    } else {
        const $T sum = a + b, power = deviance_$T(a, x * sum, -gap) + deviance_$T(b, y * sum, gap);
        const $T rest = stirling_rest_$T(sum) - stirling_rest_$T(a) - stirling_rest_$T(b);
        tail = 0.39894228040143267794$F * sqrt(a / sum * b) * exp(power + rest);
    }
    if (tail > 0 && (a < 100 || b < 100)) tail /= beta_fraction_$T(a, b, x, y, gap);
    else if (tail > 0) tail *= tail_integral_$T(a - 1, b - 1, x / y, (gap + (x - y)) / y) / y;
    if (tail > 1) tail = 1;
    return upper ? 1 - tail : tail;
}

FUNCTION $T log_t_scale_$T($T df) {
    // log(df beta(df / 2, 1 / 2)), whose two logarithms would cancel for a small df.
    if (df > 1) return log(df) + positive_betaln_$T(df / 2, 0.5$F);
    return 0.693147180559945309$F + (log_rising_$T(1, df / 2) - log_rising_$T(0.5$F, df / 2));
}

FUNCTION $T stdtr_$T($T df, $T t) {
    if (!(df > 0) || t != t) return NAN;
    if (df > 1e25$F) return ndtr_$T(t);
    const $T z = fabs(t) / sqrt(df);
    $T tail;
    if (z > 1e15$F) {  // its square may overflow, and the leading term is exact by now
        tail = exp(-df * (log(fabs(t)) - 0.5$F * log(df)) - log_t_scale_$T(df));
    } else {
        tail = beta_tail_$T(df / 2, 0.5$F, 1 / (1 + z * z), z * z / (1 + z * z), 0) / 2;
    }
    return t < 0 ? tail : 1 - tail;
}

FUNCTION $T stdtrit_$T($T df, $T p) {
    if (!(df > 0 && p >= 0 && p <= 1)) return NAN;
    const $T tail = fmin(p, 1 - p), root = sqrt(df), log_beta = positive_betaln_$T(df / 2, 0.5$F);
    if (df > 1e25$F || tail == 0 || tail == 0.5$F) return ndtri_$T(p);
    // The normal quantile is too small, and the one from the tail's leading term too large.
    $T low = -ndtri_$T(tail), t = low;
    $T high = exp(log(root) - (log(tail) + log_t_scale_$T(df)) / df);
    if (high > 1e15$F * root) return copysign(high, p - 0.5$F);
    // Newton's steps for the logarithm of the smaller mass, inside or outside t, against log(t).
    const int inside = tail > 0.25$F;
    for (int count = 0; count < 60; count++) {
        const $T z = t / root, x = 1 / (1 + z * z);
        const $T mass = beta_tail_$T(df / 2, 0.5$F, x, z * z * x, inside);
        const $T excess = inside ? log((1 - 2 * tail) / mass) : log(mass / (2 * tail));
        const $T step = excess * exp(log(mass) + (df + 1) / 2 * log1p(z * z) + log_beta) / (2 * z);
        if (excess > 0) low = t;
        else high = t;
        t *= exp(step);
        if (step * step < epsilon_$T() / 4) break;
        if (!(t > low && t < high)) t = sqrt(low) * sqrt(high);
    }
    return copysign(t, p - 0.5$F);
}
