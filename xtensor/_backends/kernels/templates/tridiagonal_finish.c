// What tridiagonal_reflect.c and tridiagonal_update.c do in all the steps from `first` on, for a
// team with a thread to each column that is left. No thread touches another's column.
$ARITHMETIC
#define AHEAD (128 / (int)sizeof($T))  // all their loads go before the stores, so that they overlap
$BEGIN
    SHARED $R sums[GROUP_SIZE];
    SHARED ${T}x4 known[GROUP_SIZE + AHEAD];  // of each row: u, w, v and the column that becomes v
    JOIN_TEAM
    const int left = size - first, is_own = is_active && lane < left, step = size;
    const i64 corner = matrix * size + first, place = corner * size + first + lane;
    const $T zero = MAKE(0, 0), one = MAKE(1, 0);
    $T u = is_own && first ? vectors[place - size] : zero, product = is_own ? w[corner + lane] : zero;
    $T divisor = first ? divisors[corner - 1] : one, in_row = is_own ? a[place] : zero;
    int j = 0;
    do {
        $R total = RE(u) * RE(product) + IM(u) * IM(product);
        TEAM_SUM(total)
        const $T before = OVER(one, divisor);
        const $T own_w = PLUS(TIMES(before, product), TIMES_REAL(u, -SQUARED(before) * total / 2));
        known[me].x = u, known[me].y = own_w;
        LOCAL_BARRIER;

        const $T u_j = known[leader + j].x, w_j = known[leader + j].y;
        const $T value = MINUS(CONJUGATE_IF(1, in_row), RANK_TWO(u, own_w, u_j, w_j));
        const int is_beyond = is_own && lane > j;
        known[me].w = value;
        total = is_beyond && lane > j + 1 ? SQUARED(value) : 0;
        TEAM_SUM(total)
        const $T top = j + 1 < left ? known[leader + j + 1].w : zero;
        const int is_done = total + IM(top) * IM(top) < NEGLIGIBLE;
        const $R beta = is_done ? RE(top) : -copysign(sqrt(total + SQUARED(top)), RE(top));
        const $T head = is_done ? one : MAKE(RE(top) - beta, IM(top));
        const $T v = is_done || !is_beyond ? zero : lane == j + 1 ? one : OVER(value, head);
        divisor = is_done ? one : OVER(MAKE(-beta, 0), head);
        if (is_own && lane == j) diagonal[corner + j] = RE(value), beside[corner + j] = beta, divisors[corner + j] = divisor;
        if (is_beyond) vectors[place + j * size] = v;
        known[me].z = v;
        LOCAL_BARRIER;

        product = zero;
        for (int start = j + 1; is_beyond && start < left; start += AHEAD) {
            GLOBAL $T *cells = a + place + start * size;
            $T values[AHEAD], part = zero;
            UNROLL for (int k = 0; k < AHEAD; k++) values[k] = start + k < left ? cells[k * step] : zero;
            UNROLL for (int k = 0; k < AHEAD; k++) {
                const ${T}x4 row = known[leader + start + k];
                values[k] = MINUS(values[k], RANK_TWO(row.x, row.y, u, own_w));
                part = start + k < left ? MINUS_PRODUCT(part, CONJUGATE_IF(1, values[k]), row.z) : part;
            }
            UNROLL for (int k = 0; k < AHEAD; k++) if (start + k < left) cells[k * step] = values[k];
            if (start == j + 1) in_row = values[0];
            product = MINUS(product, part);
        }
        u = v;
    } while (++j < left);
$END
