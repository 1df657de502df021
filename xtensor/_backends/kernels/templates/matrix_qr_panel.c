// Householder QR of a panel of `a`, with LAPACK's signs. The top of the panel gets R. Reflector j
// is I - v v^H / divisors[j], with v in row j of `vectors`; v is zero if there is nothing to do.
$ARITHMETIC
#define A(i, j) a[(i) * a_row + (j) * a_column]
#define V(i, j) vectors[(j) * rows + (i)]
// Leaves minus the product of `v` with column k of the strip in `sums[leader + k]`. The lanes
// first take turns at the columns, so that each has only one number to add to the others'.
#define MULTIPLY_BY_V \
    $T dots[STRIP], sum = zero; \
    EACH_COLUMN dots[k] = zero; \
    EACH_ROW EACH_COLUMN dots[k] = MINUS_PRODUCT(dots[k], CONJUGATE_IF(1, v[n]), own[n][k]); \
    EACH_COLUMN partial[k][me] = dots[k]; \
    LOCAL_BARRIER; \
    EACH_COLUMN sum = PLUS(sum, partial[me % STRIP][me - me % STRIP + k]); \
    sums[me] = sum; \
    TEAM_REDUCE_TO(STRIP, sums[me] = PLUS(sums[me], sums[other]);)
$BEGIN
    SHARED $R measures[GROUP_SIZE];
    SHARED $T partial[STRIP][GROUP_SIZE + 1], sums[GROUP_SIZE], top[GROUP_SIZE];
    JOIN_TEAM
    a += matrix * a_batch;
    vectors += matrix * width * rows;
    divisors += matrix * width;
    const int own_rows = is_active ? rows : 0;
    const $T zero = MAKE(0, 0), one = MAKE(1, 0);
    $T own[OWN][STRIP], v[OWN];
    for (int start = 0; start < width; start += STRIP) {
        BARRIER;
        EACH_ROW EACH_COLUMN own[n][k] = ROW < own_rows && start + k < width ? A(ROW, start + k) : zero;
        for (int j = 0; j < start; j++) {
            EACH_ROW v[n] = ROW < own_rows ? V(ROW, j) : zero;
            const $T divisor = is_active ? divisors[j] : one, tau = OVER(one, divisor);
            MULTIPLY_BY_V
            EACH_COLUMN dots[k] = TIMES(MAKE(-RE(tau), IM(tau)), sums[leader + k]);
            EACH_ROW if (ROW >= j) EACH_COLUMN own[n][k] = MINUS_PRODUCT(own[n][k], v[n], dots[k]);
        }
        for (int j = start; j < LESSER(start + STRIP, width); j++) {
            $R largest = 0;
            EACH_ROW {
                const $R measure = LARGER_PART(own[n][0]);
                if (ROW > j && (measure > largest || measure != measure)) largest = measure;
                if (ROW == j) EACH_COLUMN top[leader + k] = own[n][k];
            }
            measures[me] = largest;
            TEAM_REDUCE(if (SORTS_BEFORE(measures[me], measures[other])) measures[me] = measures[other];)
            largest = measures[leader];

            // In units of the largest element, no square overflows and none that matters underflows.
            const $T corner = top[leader];
            const int is_done = largest == 0 && IM(corner) == 0;
            const $R unit = is_done ? 1 : fmax(largest, LARGER_PART(corner));
            const $T scaled = OVER_REAL(corner, unit);
            EACH_ROW {
                if (ROW < j && is_active) A(ROW, j) = own[n][0];
                v[n] = OVER_REAL(own[n][0], unit);
                if (ROW <= j) v[n] = zero;
                own[n][0] = v[n];
            }
            MULTIPLY_BY_V
            const $R beta = -copysign(sqrt(SQUARED(scaled) - RE(sums[leader])), RE(corner));
            const $T head = MAKE(RE(scaled) - beta, IM(scaled));
            const $T tau = is_done ? one : OVER_REAL(head, -beta);
            const $T factor = is_done ? zero : OVER(one, head);
            if (is_active && lane == j % (int)lanes) {  // which has read that element
                A(j, j) = is_done ? corner : MAKE(beta * unit, 0);
                divisors[j] = OVER(one, tau);
            }
            EACH_LATER_COLUMN {
                const $T dot = MINUS_PRODUCT(top[leader + k], CONJUGATE_IF(1, factor), sums[leader + k]);
                dots[k] = TIMES(CONJUGATE_IF(1, tau), dot);
            }
            EACH_ROW {
                const int is_reflected = ROW >= j && ROW < own_rows && !is_done;
                const $T part = !is_reflected ? zero : ROW == j ? one : TIMES(v[n], factor);
                if (ROW < own_rows) V(ROW, j) = part;
                EACH_LATER_COLUMN own[n][k - 1] = is_reflected ? MINUS_PRODUCT(own[n][k], part, dots[k]) : own[n][k];
            }
            LOCAL_BARRIER;
        }
    }
$END
