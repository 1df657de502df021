// Factorizes a block on the diagonal, of at most SIDE rows, in place. A thread keeps OWN rows in
// registers, and the team shares each finished column through local memory.
$ARITHMETIC
#define SIDE $SIDE
#define OWN (SIDE / $LANES)
#define ROW (lane + n * $LANES)
#define EACH_ROW UNROLL for (int n = 0; n < OWN; n++)
#define EACH_COLUMN UNROLL for (int k = 0; k < SIDE; k++)
$BEGIN
    SHARED $T columns[GROUP_SIZE * OWN];
    SHARED $R roots[GROUP_SIZE];
    JOIN_TEAM
    a += matrix * a_batch;
    $T own[OWN][SIDE];
    EACH_ROW EACH_COLUMN {
        const int is_inside = is_active && ROW < size && k <= ROW;
        own[n][k] = is_inside ? a[ROW * a_row + k * a_column] : MAKE(k == ROW, 0);
    }
    UNROLL for (int j = 0; j < SIDE; j++) {
        EACH_ROW if (ROW == j) {
            if (RE(own[n][j]) <= 0) report_i64(code, 0, 0, faults);
            roots[leader] = sqrt(RE(own[n][j]));
        }
        LOCAL_BARRIER;
        EACH_ROW {
            own[n][j] = ROW == j ? MAKE(roots[leader], 0) : OVER_REAL(own[n][j], roots[leader]);
            columns[leader * OWN + ROW] = CONJUGATE_IF(1, own[n][j]);
        }
        LOCAL_BARRIER;
        EACH_ROW EACH_COLUMN if (k > j) own[n][k] = MINUS_PRODUCT(own[n][k], own[n][j], columns[leader * OWN + k]);
    }
    EACH_ROW EACH_COLUMN if (is_active && ROW < size && k <= ROW) a[ROW * a_row + k * a_column] = own[n][k];
$END
