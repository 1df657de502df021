// The eigenvalue above each pole is a root of 1 + coupling * sum(weights² / (poles - x)). It is kept
// as an offset from the nearer pole, and found bit by bit, which cannot fail to converge.
$ARITHMETIC
#define SECULAR(offset) \
    total = 0; \
    EACH_POLE { \
        const $T weight = weights[i], distance = (poles[i] - origin) - (offset); \
        total += weight == 0 ? 0 : weight * (weight / distance); \
    } \
    TEAM_SUM(total) \
    total = fma(coupling, total, 1.0$F);
$BEGIN
    JOIN_ROW
    const int next = is_kept ? following[start + own] : 0;
    $T origin = poles[own], total, direction = 1;
    const $T reach = next ? (poles[next] - origin) / 2 : 4 * coupling;
    $U found = 0;
    // The first trip, to the middle between the poles, picks the nearer one.
    for (int bit = 8 * sizeof($T) - 1; bit >= 0; bit--) {
        const int is_first = bit == 8 * sizeof($T) - 1;
        const $U bits = found | ($U)1 << bit;
        const $T trial = is_first ? reach : BITS_AS_$T(bits);
        SECULAR(direction * trial)
        if (is_first && next && total < 0) origin = poles[next], direction = -1;
        if (!is_first && trial <= reach && direction * total <= 0) found = bits;
    }
    if (is_row && lane == 0) {
        origins[own] = origin;
        offsets[own] = is_kept ? direction * BITS_AS_$T(found) : 0;
    }
$END
