// LU with partial pivoting of `width` columns from `first` on, in a column-major square. It goes
// in Crout's order, in which an element is written once rather than once for each column.
$ARITHMETIC
#define A(i, j) a[(j) * size + (i)]
#define AHEAD $AHEAD
#define DEPTH (AHEAD > 1 ? 64 / (int)sizeof($T) : 1)  // the columns that are loaded together
#define EACH_DEEP UNROLL for (int d = 0; d < DEPTH; d++)
#define EARLIER LESSER(k + d, j - 1)
$BEGIN
    SHARED $R sizes[GROUP_SIZE];
    SHARED int places[GROUP_SIZE];
    JOIN_TEAM
    a += matrix * size * size;
    order += matrix * size;
    const i64 rows = is_active ? size : 0, last = first + width, columns = is_active ? last : 0;
    const int is_leader = is_active && lane == 0;
    if (first == 0) {
        for (i64 i = lane; i < rows; i += lanes) order[i] = i;
        if (is_leader) signs[matrix] = MAKE(1, 0);
    }
    BARRIER;
    for (i64 j = first; j < last; j++) {
        $R largest = -1;
        int place = j;
        for (i64 i = j + lane; i < rows; i += AHEAD * lanes) {
            $T values[AHEAD];
            EACH_AHEAD values[n] = A(ROW_BELOW(rows), j);
            for (i64 k = first; k < j; k += DEPTH) {
                $T left[DEPTH][AHEAD], above[DEPTH];
                EACH_DEEP {
                    above[d] = A(EARLIER, j);
                    EACH_AHEAD left[d][n] = A(ROW_BELOW(rows), EARLIER);
                }
                EACH_DEEP EACH_AHEAD values[n] = k + d < j ? MINUS_PRODUCT(values[n], left[d][n], above[d]) : values[n];
            }
            EACH_AHEAD if (HAS_ROW(rows)) {
                A(i + n * lanes, j) = values[n];
                // NaN is the best pivot, or a zero beside it would make the matrix count as singular.
                const $R measure = fabs(RE(values[n])) + fabs(IM(values[n]));
                if (!(measure <= largest)) {
                    largest = measure == measure ? measure : INFINITY;
                    place = i + n * lanes;
                }
            }
        }
        sizes[me] = largest;
        places[me] = place;
        TEAM_REDUCE(
            if (sizes[other] > sizes[me] || (sizes[other] == sizes[me] && places[other] < places[me])) {
                sizes[me] = sizes[other];
                places[me] = places[other];
            }
        )
        BARRIER;
        place = places[leader];
        for (i64 k = first + lane; k < columns; k += lanes) {
            const $T held = A(j, k);
            A(j, k) = A(place, k);
            A(place, k) = held;
        }
        if (is_leader) {
            const i64 held = order[j];
            order[j] = order[place];
            order[place] = held;
            pivots[matrix * size + j] = place;
            if (place != j) signs[matrix] = MAKE(-RE(signs[matrix]), 0);
        }
        BARRIER;
        const $T pivot = is_active ? A(j, j) : MAKE(0, 0);
        if (!IS_ZERO(pivot)) {
            for (i64 i = j + 1 + lane; i < rows; i += AHEAD * lanes) {
                $T values[AHEAD];
                EACH_AHEAD values[n] = A(ROW_BELOW(rows), j);
                EACH_AHEAD if (HAS_ROW(rows)) A(i + n * lanes, j) = OVER(values[n], pivot);
            }
        }
        for (i64 column = j + 1 + lane; column < columns; column += lanes) {
            $T value = A(j, column);
            for (i64 k = first; k < j; k += DEPTH) EACH_DEEP {
                const $T left = A(j, EARLIER), above = A(EARLIER, column);
                value = k + d < j ? MINUS_PRODUCT(value, left, above) : value;
            }
            A(j, column) = value;
        }
        BARRIER;
    }
$END
