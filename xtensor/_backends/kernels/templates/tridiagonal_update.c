// Applies reflection j - 1 to the rows and columns beyond j, a row to a team, and in the same pass
// multiplies them by reflector j.
$ARITHMETIC
#define AHEAD 4  // all their loads go before the stores, so that they overlap
$BEGIN
    SHARED $T sums[GROUP_SIZE];
    JOIN_TEAM
    const i64 rest = size - j - 1, which = matrix / rest, row = j + 1 + matrix % rest;
    const int own_size = is_active ? size : 0;
    a += (which * size + row) * size;
    w += which * size;
    GLOBAL const $T *v = vectors + (which * size + j) * size, *u = j ? v - size : w;  // zeros at first
    const $T u_row = u[row], w_row = w[row];
    $T total = MAKE(0, 0);
    for (int first = j + 1 + lane; first < own_size; first += AHEAD * lanes) {
        $T values[AHEAD], factors[AHEAD];
        UNROLL for (int k = 0; k < AHEAD; k++) {
            const int i = first + k * lanes < own_size ? first + k * lanes : first;
            values[k] = MINUS(a[i], RANK_TWO(u_row, w_row, u[i], w[i]));
            factors[k] = v[i];
        }
        UNROLL for (int k = 0; k < AHEAD; k++) if (first + k * lanes < own_size) {
            a[first + k * lanes] = values[k];
            total = MINUS_PRODUCT(total, values[k], factors[k]);
        }
    }
    sums[me] = total;
    TEAM_REDUCE(sums[me] = PLUS(sums[me], sums[other]);)
    if (is_active && lane == 0) products[which * size + row] = TIMES_REAL(sums[me], -1);
$END
