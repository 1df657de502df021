// Householder QR of a panel of `a`, with LAPACK's signs. The top of the panel gets R. Reflector j
// is I - v v^H / divisors[j], with v in row j of `vectors`; v is zero if there is nothing to do.
// The work is done in `vectors`, where each thread keeps to its own rows of the panel.
$ARITHMETIC
#define CHUNK $CHUNK
#define AHEAD $AHEAD
#define V(i, j) vectors[(j) * rows + (i)]
#define OWN_ROWS(from) for (i64 i = lane < (from) ? lane + ((from) - lane + lanes - 1) / lanes * lanes : lane; i < own_rows; i += AHEAD * lanes)
#define ROW ROW_BELOW(own_rows)
#define EACH_ROW EACH_AHEAD if (HAS_ROW(own_rows))
#define LOAD(column) $T loaded[AHEAD]; EACH_AHEAD loaded[n] = V(ROW, column);
#define LOAD_CHUNK \
    $T values[AHEAD][CHUNK]; \
    EACH_AHEAD UNROLL for (int k = 0; k < CHUNK; k++) values[n][k] = V(ROW, LESSER(start + k, width - 1));
#define EACH_IN_CHUNK UNROLL for (int k = 0; k < CHUNK; k++) if (start + k < width)
$BEGIN
    SHARED $R measures[GROUP_SIZE];
    SHARED $T partial[CHUNK][GROUP_SIZE];
    JOIN_TEAM
    a += matrix * a_batch;
    vectors += matrix * width * rows;
    const i64 own_rows = is_active ? rows : 0;
    OWN_ROWS(0) for (int start = 0; start < width; start += CHUNK) {
        $T values[AHEAD][CHUNK];
        EACH_AHEAD UNROLL for (int k = 0; k < CHUNK; k++) values[n][k] = a[ROW * a_row + LESSER(start + k, width - 1) * a_column];
        EACH_ROW EACH_IN_CHUNK V(ROW, start + k) = values[n][k];
    }
    for (int j = 0; j < width; j++) {
        BARRIER;
        const $T top = is_active ? V(j, j) : MAKE(0, 0);
        $R largest = 0;
        OWN_ROWS(j + 1) {
            LOAD(j)
            EACH_AHEAD {
                const $R measure = LARGER_PART(loaded[n]);
                if (measure > largest || measure != measure) largest = measure;
            }
        }
        measures[me] = largest;
        TEAM_REDUCE(if (SORTS_BEFORE(measures[me], measures[other])) measures[me] = measures[other];)
        largest = measures[leader];
        BARRIER;

        // In units of the largest element, no square overflows and none that matters underflows.
        const int is_done = largest == 0 && IM(top) == 0;
        const $R unit = is_done ? 1 : fmax(largest, LARGER_PART(top));
        $R squares = 0;
        OWN_ROWS(j) {
            LOAD(j)
            EACH_ROW squares += SQUARED(OVER_REAL(loaded[n], unit));
        }
        measures[me] = squares;
        TEAM_REDUCE(measures[me] += measures[other];)
        const $R beta = -copysign(sqrt(measures[leader]), RE(top));
        const $T head = MAKE(RE(top) / unit - beta, IM(top) / unit);
        const $T tau = is_done ? MAKE(1, 0) : OVER_REAL(head, -beta), one = MAKE(1, 0);
        const $T factor = is_done ? MAKE(0, 0) : OVER(one, head);
        OWN_ROWS(0) {
            LOAD(j)
            EACH_ROW {
                const i64 row = ROW;
                if (row < j) a[row * a_row + j * a_column] = loaded[n];
                if (row == j) {
                    a[row * a_row + j * a_column] = is_done ? top : MAKE(beta * unit, 0);
                    divisors[matrix * width + j] = OVER(one, tau);
                }
                V(row, j) = row < j || is_done ? MAKE(0, 0) : row == j ? one : TIMES(OVER_REAL(loaded[n], unit), factor);
            }
        }

        for (int start = j + 1; start < width; start += CHUNK) {
            $T dots[CHUNK];
            UNROLL for (int k = 0; k < CHUNK; k++) dots[k] = MAKE(0, 0);
            OWN_ROWS(j) {
                LOAD(j)
                LOAD_CHUNK
                EACH_ROW EACH_IN_CHUNK dots[k] = MINUS_PRODUCT(dots[k], CONJUGATE_IF(1, loaded[n]), values[n][k]);
            }
            EACH_IN_CHUNK partial[k][me] = dots[k];
            TEAM_REDUCE(EACH_IN_CHUNK partial[k][me] = PLUS(partial[k][me], partial[k][other]);)
            EACH_IN_CHUNK dots[k] = TIMES(MAKE(-RE(tau), IM(tau)), partial[k][leader]);
            OWN_ROWS(j) {
                LOAD(j)
                LOAD_CHUNK
                EACH_ROW EACH_IN_CHUNK V(ROW, start + k) = MINUS_PRODUCT(values[n][k], loaded[n], dots[k]);
            }
            LOCAL_BARRIER;
        }
    }
$END
