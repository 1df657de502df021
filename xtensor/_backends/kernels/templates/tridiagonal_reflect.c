// Step j of Householder's reduction, for a team. `w` has the matrix times the previous reflector u,
// and becomes the vector with which that reflection is A - u w^H - w u^H. Column j of the result
// then gives an element of the diagonal, the one below it, and reflector j.
$ARITHMETIC
#define OWN(from) _Pragma("unroll 4") for (i64 i = (from) + lane; i < own_size; i += lanes)
$BEGIN
    SHARED $R sums[GROUP_SIZE];
    JOIN_TEAM
    const i64 own_size = is_active ? size : 0, at = matrix * size + j;
    a += at * size;
    w += matrix * size;
    GLOBAL $T *v = vectors + at * size, *u = j ? v - size : v;  // the reflectors start as zeros
    const $T before = j && is_active ? OVER(MAKE(1, 0), divisors[at - 1]) : MAKE(0, 0);
    $R total = 0;
    OWN(j) total += RE(u[i]) * RE(w[i]) + IM(u[i]) * IM(w[i]);
    TEAM_SUM(total)
    const $R overlap = SQUARED(before) * total / 2;
    OWN(j) w[i] = PLUS(TIMES(before, w[i]), TIMES_REAL(u[i], -overlap));
    BARRIER;

    #define COLUMN(i) MINUS(CONJUGATE_IF(1, a[i]), RANK_TWO(u[i], w[i], u_j, w_j))
    const $T u_j = is_active ? u[j] : MAKE(0, 0), w_j = is_active ? w[j] : MAKE(0, 0);
    const $T top = j + 1 < own_size ? COLUMN(j + 1) : MAKE(0, 0);
    total = 0;
    OWN(j + 2) {
        const $T value = COLUMN(i);
        total += SQUARED(value);
    }
    BARRIER;
    TEAM_SUM(total)
    const int is_done = total + IM(top) * IM(top) < NEGLIGIBLE;
    const $R beta = is_done ? RE(top) : -copysign(sqrt(total + SQUARED(top)), RE(top));
    const $T one = MAKE(1, 0), head = is_done ? one : MAKE(RE(top) - beta, IM(top));
    if (is_active && lane == 0) {
        const $T corner = COLUMN(j);
        diagonal[at] = RE(corner);
        beside[at] = beta;
        divisors[at] = is_done ? one : OVER(MAKE(-beta, 0), head);
    }
    if (!is_done) OWN(j + 1) {
        const $T value = COLUMN(i);
        v[i] = i == j + 1 ? one : OVER(value, head);
    }
$END
