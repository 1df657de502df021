// LU with partial pivoting of `width` columns from `first` on, in a column-major square. No row
// moves here: a thread notes the place that each of its rows is to take, and matrix_lu_swap.c
// puts it there.
$ARITHMETIC
#define A(i, j) a[(j) * size + (i)]
#define SHARE_PIVOT_ROW \
    EACH_ROW if (place[n] == j) EACH_COLUMN top[leader + k] = own[n][k]; \
    LOCAL_BARRIER; \
    $T above[STRIP]; \
    EACH_COLUMN above[k] = top[leader + k];
$BEGIN
    SHARED $R sizes[GROUP_SIZE];
    SHARED int places[GROUP_SIZE];
    SHARED $T top[GROUP_SIZE];
    JOIN_TEAM
    a += (matrix * size + first) * size + first;
    const int own_rows = is_active ? size - first : 0;
    $T own[OWN][STRIP];
    int place[OWN];
    EACH_ROW place[n] = ROW < own_rows ? ROW : -1;
    for (int start = 0; start < width; start += STRIP) {
        EACH_ROW EACH_COLUMN own[n][k] = ROW < own_rows && start + k < width ? A(ROW, start + k) : MAKE(0, 0);
        for (int j = 0; j < start; j++) {
            $T factors[OWN];
            EACH_ROW factors[n] = ROW < own_rows ? A(ROW, j) : MAKE(0, 0);
            SHARE_PIVOT_ROW
            EACH_ROW if (place[n] > j) EACH_COLUMN own[n][k] = MINUS_PRODUCT(own[n][k], factors[n], above[k]);
            LOCAL_BARRIER;
        }
        for (int j = start; j < LESSER(start + STRIP, width); j++) {
            $R largest = -1;
            int best = j;
            EACH_ROW {
                // NaN is the best pivot, or a zero beside it would make the matrix count as singular.
                $R measure = fabs(RE(own[n][0])) + fabs(IM(own[n][0]));
                measure = measure == measure ? measure : INFINITY;
                if (place[n] >= j && (measure > largest || (measure == largest && place[n] < best))) {
                    largest = measure;
                    best = place[n];
                }
            }
            sizes[me] = largest;
            places[me] = best;
            TEAM_REDUCE(
                if (sizes[other] > sizes[me] || (sizes[other] == sizes[me] && places[other] < places[me])) {
                    sizes[me] = sizes[other];
                    places[me] = places[other];
                }
            )
            best = places[leader];
            if (is_active && lane == 0) pivots[matrix * size + first + j] = first + best;
            EACH_ROW place[n] = place[n] == best ? j : place[n] == j ? best : place[n];
            SHARE_PIVOT_ROW
            EACH_ROW {
                const int is_below = place[n] > j;
                $T done = own[n][0];
                if (is_below && !IS_ZERO(above[0])) done = OVER(done, above[0]);
                if (ROW < own_rows) A(ROW, j) = done;
                EACH_LATER_COLUMN own[n][k - 1] = is_below ? MINUS_PRODUCT(own[n][k], done, above[k]) : own[n][k];
            }
        }
        LOCAL_BARRIER;
    }
    moves += matrix * 2 * width;
    EACH_ROW if (ROW < own_rows) {
        if (place[n] < width) moves[place[n]] = ROW;
        if (ROW < width) moves[width + ROW] = place[n];
    }
$END
