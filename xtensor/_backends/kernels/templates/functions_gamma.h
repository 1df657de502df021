// The gamma function and its relatives. Every loop has a fixed bound.

FUNCTION $T stirling_$T($T x, $T y) {
    // S(z) is what Stirling's formula leaves of lgamma(1 / z), for z <= 0.1. This is the slope
    // (S(x) - S(y)) / (x - y), found without a subtraction; with y = 0 it is S(x) / x.
    const $T series[8] = {
        -3617.0$F / 122400, 1.0$F / 156, -691.0$F / 360360, 1.0$F / 1188,
        -1.0$F / 1680, 1.0$F / 1260, -1.0$F / 360, 1.0$F / 12,
    };
    $T at_y = 0, slope = 0;
    for (int k = 0; k < 8; k++) {
        slope = slope * x * x + at_y * (x + y);
        at_y = at_y * y * y + series[k];
    }
    return slope * x + at_y;
}

FUNCTION $T stirling_rest_$T($T x) {
    return stirling_$T(1 / x, 0) / x;
}

FUNCTION $T times_log1p_$T($T x, $T step) {
    // (x - 1/2) log(1 + step / x), where the ratio may be too small for the device to hold.
    return step < x * 1e-20$F ? step - 0.5$F * step / x : (x - 0.5$F) * log1p(step / x);
}

FUNCTION $T log_rising_$T($T x, $T step) {
    // lgamma(x + step) - lgamma(x) for positive arguments, however small the step.
    $T total = 0;
    for (int k = 0; k < 10 && x < 10; k++, x += 1) total -= log1p(step / x);
    const $T end = x + step;
    total += times_log1p_$T(x, step) + step * (log(end) - 1);
    return total - stirling_$T(1 / end, 1 / x) * (step / end) / x;
}

FUNCTION $T sin_pi_$T($T x) {
    const $T whole = rint(x), value = sin(3.14159265358979323846$F * (x - whole));
    return fmod(whole, 2.0$F) == 0 ? value : -value;
}

FUNCTION $T gammasgn_$T($T x) {
    if (x != x || (x < 0 && x == floor(x))) return NAN;
    if (x >= 0) return copysign(1.0$F, x);
    return fmod(floor(x), 2.0$F) == 0 ? 1 : -1;
}

FUNCTION $T gamma_$T($T x) {
    // Some drivers' tgamma is exp(lgamma), which loses digits and misses the factorials.
    if (x != x || (x < 0 && x == floor(x))) return NAN;
    if (fabs(x) < 1e-17$F) return 1 / x;
    if (x > (sizeof($T) == 4 ? 36 : 172)) return INFINITY;
    if (x < (sizeof($T) == 4 ? -44 : -200)) return 0 * gammasgn_$T(x);
    $T size = fabs(x), product = 1;
    if (size == floor(size)) {
        for (int k = 2; k < size; k++) product *= k;
        return product;
    }
    for (int k = 0; k < 10 && fabs(x) + k < 10; k++) product *= x > 0 ? x + k : k + 1 - x;
    const $T shift = fmax(ceil(10 - size), 0.0$F);
    size += shift;
    const $T root = pow(size, size / 2 - 0.25$F);  // its square would overflow too early
    const $T rest = 2.5066282746310005024$F * root * exp(-size) * exp(stirling_rest_$T(size));
    if (x > 0) return root * rest / product;
    return 3.14159265358979323846$F * product / (sin_pi_$T(x) * size * rest) / root;
}

FUNCTION $T gammaln_$T($T x) {
    if (fabs(x) < 1e-17$F) return -log(fabs(x));  // Mesa's lgamma squares a negative one
    return IS_FINITE(x) ? lgamma(x) : x;
}

FUNCTION $T positive_betaln_$T($T a, $T b) {
    const $T low = fmin(a, b), high = fmax(a, b);
    if (low < 10) {
        return lgamma(low) + (high < 10 ? lgamma(high) - lgamma(a + b) : -log_rising_$T(high, low));
    }
    // Stirling's formula for all three, so that nothing overflows unless the result does.
    const $T ratio = high / low, rest = stirling_rest_$T(low) + stirling_rest_$T(high);
    const $T small = 0.91893853320467274178$F - 0.5$F * log(low) + (rest - stirling_rest_$T(low + high));
    return small - times_log1p_$T(high, low) - low * log1p(ratio);
}

FUNCTION $T betaln_$T($T a, $T b) {
    if (a != a || b != b) return NAN;
    const $T low = fmin(a, b), high = fmax(a, b), sum = a + b;
    if (low > 0 && IS_INF(high)) return IS_FINITE(low) ? -INFINITY : NAN;
    if (low > 0) return positive_betaln_$T(low, high);
    const int low_pole = low == floor(low), high_pole = high <= 0 && high == floor(high);
    if (low_pole || high_pole) {  // finite only if a pole of gamma(a + b) cancels it
        if (high_pole || high != floor(high) || sum > 0) return INFINITY;
        return positive_betaln_$T(high, 1 - sum);
    }
    if (IS_INF(high)) return high;
    if (low > -10 && high < 10) return gammaln_$T(low) + (gammaln_$T(high) - gammaln_$T(sum));
    // Large terms would cancel, so the reflection formula leads to positive arguments. The sum may
    // have lost its fraction, and its sine comes from those of its terms.
    const $T of_low = fabs(sin_pi_$T(low));
    const $T of_sum = fabs(sin_pi_$T((low - rint(low)) + (high - rint(high))));
    const $T p = high < 0 ? -high : sum > 0 ? sum : high, q = high > 0 && sum <= 0 ? 1 - sum : -low;
    const $T positive = positive_betaln_$T(p, q);
    if (high > 0 && sum <= 0) return positive + (log(of_sum) - log(of_low));
    const $T reflected = 1.14472988584940017414$F - log(of_low) - log(q) - positive;
    if (high > 0) return reflected;
    return reflected + (log(of_sum) - log(fabs(sin_pi_$T(high)))) + (log(p + q) - log(p));
}

FUNCTION $T digamma_$T($T x) {
    if (x == 0) return -1 / x;
    if (x < 0 && x == floor(x)) return NAN;
    const $T gap = (x - 1.461632144968362245$F) - 9.549995429965697e-17$F;
    if (fabs(gap) < 0.005$F) {  // the sum below cancels at the positive root
        const $T high = 0.1078240506912366$F - 0.07219956125645471$F * gap;
        const $T middle = 0.2584997609556510$F + gap * (-0.1639427054424065$F + gap * high);
        return gap * (0.9676722454476212$F + gap * (-0.4427631689835921$F + gap * middle));
    }
    $T total = 0;
    if (x < 0) {
        const $T pi = 3.14159265358979323846$F;
        total = -pi / tan(pi * (x - rint(x)));
        x = 1 - x;
    }
    for (int k = 0; k < 10 && x < 10; k++, x += 1) total -= 1 / x;
    const $T z = 1 / x;
    return total + (log(x) - z * (0.5$F + z * stirling_$T(z, z)));
}

FUNCTION $T hurwitz_$T($T s, $T start) {
    // The sum of (start / (start + k))^s over k >= 0, by the formula of Euler and Maclaurin.
    const $T bernoulli[8] = {
        1.0$F / 6, -1.0$F / 30, 1.0$F / 42, -1.0$F / 30,
        5.0$F / 66, -691.0$F / 2730, 7.0$F / 6, -3617.0$F / 510,
    };
    $T total = 0, power = 1, x = start;
    for (int k = 1; k <= 400 && x < 10 + 2 * s; k++) {
        total += power;
        x = start + k;
        power = exp(-s * log1p(k / start));
        if (power * (1 + x / (s - 1)) < epsilon_$T() * total) return total;
    }
    $T term = s / (2 * x), tail = x / (s - 1) + 0.5$F;
    for (int k = 0; k < 8; k++) {
        tail += bernoulli[k] * term;
        term *= (s + 2 * k + 1) / x * ((s + 2 * k + 2) / x) / ((2 * k + 3) * (2 * k + 4));
    }
    return total + tail * power;
}

FUNCTION $T polygamma_size_$T($T n, $T x) {
    // n! times the sum of (x + k)^-(n + 1), for x > 0. The factorial and the power may each be out
    // of range where their product is not.
    if (IS_INF(x)) return 0;
    const $T sum = hurwitz_$T(n + 1, x) / x;
    if (n > (sizeof($T) == 4 ? 33 : 169)) {
        const $T root = pow(n / x * 0.36787944117144232160$F, n / 2);
        return root * (2.5066282746310005024$F * sqrt(n) * exp(stirling_rest_$T(n)) * sum) * root;
    }
    const $T root = pow(x, -n / 2);
    return gamma_$T(n + 1) * root * (sum * root);
}

FUNCTION $T polygamma_$T($T n, $T x) {
    if (n == 0) return digamma_$T(x);
    if (!(n > 0) || n != floor(n) || x != x) return NAN;
    const $T sign = fmod(n, 2.0$F) == 1 ? 1 : -1;
    if (x > 0) return sign * polygamma_size_$T(n, x);
    if (x == floor(x)) return sign * INFINITY;
    // The terms on the negative side are a difference of two sums on the positive side. Where those
    // cancel or overflow, the nearer pole decides.
    const $T right = x - floor(x), left = ceil(x) - x;
    $T both = sign * polygamma_size_$T(n, right) + polygamma_size_$T(n, left);
    if (both != both) both = right == left ? 0 : copysign(($T)INFINITY, right - left);
    return IS_INF(both) ? both : both - polygamma_size_$T(n, 1 - x);
}
