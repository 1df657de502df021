// Factorizes a panel of at most SIDE columns into `out`. Each of the panel's `shares` has a team,
// which takes the SIDE rows at the top and some of the others. A thread keeps OWN rows in registers,
// and the team passes each finished column of the top through local memory.
$ARITHMETIC
#define SIDE $SIDE
#define SPAN ($OWN * $LANES)
#define SLOT (lane + n * $LANES)
#define ROW (SLOT < SIDE ? SLOT : SLOT + share * (SPAN - SIDE))
#if $LANES > 1
#define EACH_ROW UNROLL for (int n = 0; n < $OWN; n++)
#else
#define EACH_ROW _Pragma("nounroll") for (int n = 0; n < $OWN; n++)
#endif
#define EACH_COLUMN UNROLL for (int k = 0; k < SIDE; k++)
#define IS_INSIDE (is_active && ROW < rows && k <= ROW && k < width)
$BEGIN
    SHARED $T columns[GROUP_SIZE / $LANES][SIDE];
    SHARED $R roots[GROUP_SIZE];
    JOIN_TEAM
    const int team = me / $LANES, share = matrix % shares;
    const i64 corner = matrix / shares * a_batch;
    $T own[$OWN][SIDE];
    EACH_ROW EACH_COLUMN own[n][k] = IS_INSIDE ? a[corner + ROW + k * a_column] : MAKE(k == ROW, 0);
    UNROLL for (int j = 0; j < SIDE; j++) {
        EACH_ROW if (SLOT == j) {
            if (RE(own[n][j]) <= 0 && share == 0) report_i64(code, 0, 0, faults);
            roots[leader] = sqrt(RE(own[n][j]));
        }
        LOCAL_BARRIER;
        EACH_ROW {
            own[n][j] = SLOT == j ? MAKE(roots[leader], 0) : OVER_REAL(own[n][j], roots[leader]);
            if (SLOT < SIDE) columns[team][SLOT] = CONJUGATE_IF(1, own[n][j]);
        }
        LOCAL_BARRIER;
        EACH_ROW EACH_COLUMN if (k > j) own[n][k] = MINUS_PRODUCT(own[n][k], own[n][j], columns[team][k]);
    }
    EACH_ROW EACH_COLUMN if (IS_INSIDE && (SLOT >= SIDE || share == 0)) out[corner + ROW + k * a_column] = own[n][k];
$END
