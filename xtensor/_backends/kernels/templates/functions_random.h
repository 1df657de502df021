// The C forms of the primitives in _core/random_ops.py.

FUNCTION u64 threefry_$T(u64 counter, u64 key) {
#define MIX(distance) x += y; y = (y << distance | y >> (32 - distance)) ^ x;
    const u32 k0 = (u32)key, k1 = (u32)(key >> 32), k2 = k0 ^ k1 ^ 0x1BD11BDAu;
    u32 x = (u32)counter + k0, y = (u32)(counter >> 32) + k1;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k1; y += k2 + 1;
    MIX(17) MIX(29) MIX(16) MIX(24) x += k2; y += k0 + 2;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k0; y += k1 + 3;
    MIX(17) MIX(29) MIX(16) MIX(24) x += k1; y += k2 + 4;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k2; y += k0 + 5;
    return (u64)y << 32 | x;
#undef MIX
}

FUNCTION u64 threefry_below_$T(u64 counter, u64 key, u64 limit) {
    if (limit == 0) return 0;
    const u64 surplus = (0 - limit) % limit;
    u64 bits = threefry_$T(counter, key);
    while (bits < surplus) {
        key += 0x9E3779B97F4A7C15UL;
        bits = threefry_$T(counter, key);
    }
    return bits % limit;
}

FUNCTION $T fraction_$T(u64 bits) {
    return (($T)(u32)bits + 0.5$F) * 0x1p-32$F;
}

FUNCTION $T gamma_draw_$T($T shape, $T high, $T low) {
    const u64 key = (u64)high << 24 | (u64)low;
    const $T d = shape - 1.0$F / 3;
    for (int attempt = 0; attempt < 200; attempt++) {
        const u64 bits = threefry_u64(2 * attempt, key);
        const $T z = sqrt(-2 * log(fraction_$T(bits))) * cos(6.283185307179586477$F * fraction_$T(bits >> 32));
        const $T t = z / sqrt(9 * d), bound = z * z / 2 + d * (3 * log1p(t) - t * (3 + t * (3 + t)));
        if (t > -1 && log(fraction_$T(threefry_u64(2 * attempt + 1, key))) < bound) {
            return d * (1 + t) * (1 + t) * (1 + t);
        }
    }
    return NAN;
}

FUNCTION $T log_poisson_$T($T k, $T mean, $T gap) {
    if (k < 10) return (k == 0 ? 0 : k * log(mean)) - mean - lgamma(k + 1);
    return gap - k * log1p(gap / mean) - log(6.283185307179586477$F * k) / 2 - stirling_rest_$T(k);
}

FUNCTION $T log_count_$T($T k, $T mean, $T trials) {
    const $T failures = IS_INF(trials) ? 0 : log_poisson_$T(trials - k, trials - mean, mean - k);
    return log_poisson_$T(k, mean, k - mean) + failures;
}

FUNCTION $T count_draw_$T($T mean, $T trials, $T high, $T low) {
    const u64 key = (u64)high << 24 | (u64)low;
    const $T p = mean / fmax(trials, 1.0$F), top = log_count_$T(floor(mean + p), mean, trials);
    const $T width = 1.7155277699214135$F * sqrt(mean * (1 - p) + 0.5$F) + 0.8989161620588988$F;
    for (int attempt = 0; attempt < 200; attempt++) {
        const u64 bits = threefry_u64(attempt, key);
        const $T u = fraction_$T(bits), whole = floor(mean);
        const $T k = whole + floor(mean - whole + 0.5$F + width * (fraction_$T(bits >> 32) - 0.5$F) / u);
        if (k >= 0 && k <= trials && 2 * log(u) <= log_count_$T(k, mean, trials) - top) return k;
    }
    return NAN;
}
