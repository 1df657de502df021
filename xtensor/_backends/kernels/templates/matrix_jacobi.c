// Jacobi's method in local memory, for matrices of at most SIDE rows and columns. Each round rotates
// disjoint pairs of columns. A HERMITIAN matrix has its rows rotated too, and ends diagonal; any
// other ends with orthogonal columns, which go to `left`, and its `vectors` go out as rows.
$ARITHMETIC
#define SIDE $SIDE
#define HERMITIAN $HERMITIAN
#define TEAMS (GROUP_SIZE / $LANES)
#define SWEEPS 60
#define A(i, j) work[team][j][i]
#define V(i, j) basis[team][j][i]
#define EACH_CELL for (int cell = lane, i, j; i = cell / SIDE, j = cell % SIDE, cell < SIDE * SIDE; cell += lanes)
#define EACH_OF_PAIRS for (int cell = lane, k, i; k = cell / SIDE, i = cell % SIDE, k < pairs; cell += lanes)
// A round-robin tournament, in which the last column stays in its seat.
#define PAIR \
    const int p = turn + k - (turn + k < turns ? 0 : turns); \
    const int q = k == 0 ? turns : turn - k + (turn < k ? turns : 0);
// Given as 1 - cosine, a small angle does not lengthen the vectors.
#define ROTATE(x, y, sine) { \
    const $T old_x = x, old_y = y; \
    x = PLUS(old_x, MINUS_PRODUCT(TIMES_REAL(old_x, -versine), CONJUGATE_IF(1, sine), old_y)); \
    y = PLUS(old_y, MINUS_PRODUCT(TIMES_REAL(old_y, -versine), TIMES_REAL(sine, -1), old_x)); \
}
$BEGIN
    SHARED $T work[TEAMS][SIDE][SIDE + 1], basis[TEAMS][SIDE][SIDE + 1], sines[TEAMS][SIDE / 2];
    SHARED $R measures[GROUP_SIZE], versines[TEAMS][SIDE / 2], levels[TEAMS][SIDE];
    SHARED int places[TEAMS][SIDE], last_busy;
    const int lanes = $LANES;
    JOIN_TEAM
    const int team = me / lanes, pairs = (columns + 1) / 2, turns = 2 * pairs - 1;
    a += matrix * a_batch;
    $R largest = 0;
    EACH_CELL {
        $T value = MAKE(0, 0);
        if (is_active && i < rows && j < columns) {
            const int is_mirrored = HERMITIAN && j > i;
            value = a[is_mirrored ? j * a_row + i * a_column : i * a_row + j * a_column];
            value = HERMITIAN && i == j ? MAKE(RE(value), 0) : CONJUGATE_IF(is_mirrored, value);
        }
        largest = IS_FINITE(LARGER_PART(value)) ? fmax(largest, LARGER_PART(value)) : INFINITY;
        A(i, j) = value;
        V(i, j) = MAKE(i == j, 0);
    }
    measures[me] = largest;
    if (me == 0) last_busy = -1;
    TEAM_REDUCE(measures[me] = fmax(measures[me], measures[other]);)
    const int is_finite = IS_FINITE(measures[leader]);
    const int exponent = is_finite && measures[leader] > 0 ? ilogb(measures[leader]) : 0;
    EACH_CELL A(i, j) = is_finite ? SHIFTED(A(i, j), -exponent) : MAKE(0, 0);
    LOCAL_BARRIER;

    const $R tolerance = EPSILON * (HERMITIAN ? 0.5$F : 0.5$F * sqrt(($R)rows));
    int is_busy = 1;
    for (int sweep = 0; is_busy && sweep < SWEEPS; sweep++) {
        for (int turn = 0; turn < turns; turn++) {
            for (int k = lane; k < pairs; k += lanes) {
                PAIR
                $R first = 0, second = 0;
                $T between = MAKE(0, 0);
                if (HERMITIAN) {
                    first = RE(A(p, p)), second = RE(A(q, q)), between = A(p, q);
                } else {
                    _Pragma("unroll 4") for (int i = 0; i < SIDE; i++) {
                        first += SQUARED(A(i, p)), second += SQUARED(A(i, q));
                        between = PLUS(between, TIMES(CONJUGATE_IF(1, A(i, p)), A(i, q)));
                    }
                }
                const $R size = MAGNITUDE(between), noise = tolerance * sqrt(fabs(first)) * sqrt(fabs(second));
                $T sine = MAKE(0, 0);
                if (size > noise && (HERMITIAN ? size : fmin(first, second)) > NEGLIGIBLE) {
                    const $R middle = (second - first) / 2;
                    const $R tangent = size / (middle + copysign(hypot(middle, size), middle));
                    const $R secant = sqrt(fma(tangent, tangent, 1.0$F)), s = tangent / secant;
                    sine = TIMES_REAL(OVER_REAL(between, size), s);
                    versines[team][k] = s * (tangent / (1 + secant));
                    levels[team][p] = first - tangent * size;
                    levels[team][q] = second + tangent * size;
                    if (size > 4 * noise) last_busy = sweep;  // rounding can undo a smaller step
                }
                sines[team][k] = sine;
            }
            LOCAL_BARRIER;
            EACH_OF_PAIRS if (!IS_ZERO(sines[team][k])) {
                PAIR
                const $T sine = sines[team][k];
                const $R versine = versines[team][k];
                ROTATE(A(i, p), A(i, q), sine)
                ROTATE(V(i, p), V(i, q), sine)
            }
            LOCAL_BARRIER;
#if HERMITIAN
            EACH_OF_PAIRS if (!IS_ZERO(sines[team][k])) {
                PAIR
                const $T sine = CONJUGATE_IF(1, sines[team][k]);
                const $R versine = versines[team][k];
                ROTATE(A(p, i), A(q, i), sine)
                if (i == p || i == q) {
                    A(p + q - i, i) = MAKE(0, 0);
                    A(i, i) = MAKE(levels[team][i], 0);
                }
            }
            LOCAL_BARRIER;
#endif
        }
        is_busy = last_busy == sweep;
        LOCAL_BARRIER;
    }
    if (is_busy && me == 0) report_i64(code, 0, 0, faults);

    for (int j = lane; j < columns; j += lanes) {
        $R unit = 0, squares = 0;
        if (!HERMITIAN) {
            for (int i = 0; i < rows; i++) unit = fmax(unit, LARGER_PART(A(i, j)));
            for (int i = 0; i < rows && unit > 0; i++) squares += SQUARED(OVER_REAL(A(i, j), unit));
        }
        levels[team][j] = HERMITIAN ? RE(A(j, j)) : -unit * sqrt(squares);
    }
    LOCAL_BARRIER;
    for (int j = lane; j < columns; j += lanes) {
        const $R level = levels[team][j];
        int place = 0;
        for (int k = 0; k < columns; k++) place += levels[team][k] < level || (levels[team][k] == level && k < j);
        places[team][j] = place;
        if (is_active) values[matrix * columns + place] = is_finite ? ldexp(HERMITIAN ? level : fabs(level), exponent) : NAN;
    }
    LOCAL_BARRIER;
    EACH_CELL if (is_active && i < rows && j < columns) {
        const int place = places[team][j];
        const $T missing = MAKE(NAN, NAN);
        if (!HERMITIAN) left[(matrix * rows + i) * columns + place] = is_finite ? A(i, j) : missing;
        if (i < columns) {
            const int at = HERMITIAN ? i * columns + place : place * columns + i;
            vectors[matrix * columns * columns + at] = is_finite ? CONJUGATE_IF(!HERMITIAN, V(i, j)) : missing;
        }
    }
$END
