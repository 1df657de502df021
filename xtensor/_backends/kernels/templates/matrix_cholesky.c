// Factorizes a block on the diagonal in place, column by column, with a row to a thread.
$ARITHMETIC
#define A(i, j) a[(i) * a_row + (j) * a_column]
$BEGIN
    JOIN_TEAM
    a += matrix * a_batch;
    for (int j = 0; j < size; j++) {
        $R root = 0;
        if (is_active) {
            $T pivot = A(j, j);
            for (int k = 0; k < j; k++) pivot = MINUS_PRODUCT(pivot, A(j, k), CONJUGATE_IF(1, A(j, k)));
            if (lane == 0 && RE(pivot) <= 0) report_i64(code, 0, 0, faults);
            root = sqrt(RE(pivot));
            for (int i = j + 1 + lane; i < size; i += lanes) {
                $T value = A(i, j);
                for (int k = 0; k < j; k++) value = MINUS_PRODUCT(value, A(i, k), CONJUGATE_IF(1, A(j, k)));
                A(i, j) = OVER_REAL(value, root);
            }
        }
        BARRIER;
        if (is_active && lane == 0) A(j, j) = MAKE(root, 0);
    }
$END
