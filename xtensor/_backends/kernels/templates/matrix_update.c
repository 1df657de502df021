// c -= a @ b in place; or, if `is_product`, c = a @ b, with a matrix for each part of the depth.
// A thread keeps OWN_M x OWN_N results in registers. Its columns are `lanes` apart, so that
// neighbouring threads read neighbouring elements of `b` and the same ones of `a`.
$ARITHMETIC
#define OWN_M $OWN_M
#define OWN_N $OWN_N
#define EACH_M UNROLL for (int m = 0; m < OWN_M; m++)
#define EACH_N UNROLL for (int n = 0; n < OWN_N; n++)
#define ACCUMULATE(B_AT) \
    for (i64 k = part * part_depth; k < last_k; k++) { \
        $T from_b[OWN_N]; \
        EACH_N from_b[n] = CONJUGATE_IF(conjugate_b, b[k * b_row + (B_AT)]); \
        EACH_M { \
            const $T from_a = CONJUGATE_IF(conjugate_a, a[a_at[m] + k * a_column]); \
            EACH_N total[m][n] = MINUS_PRODUCT(total[m][n], from_a, from_b[n]); \
        } \
    }
$BEGIN
    const i64 across = THREAD_ID % threads_n, line = THREAD_ID / threads_n;
    const i64 first_m = line % threads_m * OWN_M, job = line / threads_m;
    const i64 matrix = job % count, part = job / count;
    const i64 first_n = across / lanes * lanes * OWN_N + across % lanes;
    if (part * part_depth >= depth || first_n >= columns) return;
    if (upper_only && first_n + (OWN_N - 1) * lanes < first_m) return;
    const i64 last_k = LESSER((part + 1) * part_depth, depth);
    a += matrix * a_batch;
    b += matrix * b_batch;
    c += job * c_batch + first_m * c_row + first_n * c_column;

    // At the edges a thread reads the last row or column again, and drops those results.
    #define IS_INSIDE (first_m + m < rows && first_n + n * lanes < columns)
    #define CELL c[m * c_row + n * lanes * c_column]
    i64 a_at[OWN_M];
    $T total[OWN_M][OWN_N];
    EACH_M a_at[m] = LESSER(first_m + m, rows - 1) * a_row;
    EACH_M EACH_N total[m][n] = !is_product && IS_INSIDE ? CELL : MAKE(0, 0);
    if ($HAS_VECTORS && b_column == 1 && first_n + OWN_N <= columns) {
        ACCUMULATE(first_n + n)
    } else {
        i64 b_at[OWN_N];
        EACH_N b_at[n] = LESSER(first_n + n * lanes, columns - 1) * b_column;
        ACCUMULATE(b_at[n])
    }
    const $R factor = is_product ? -1 : 1;
    EACH_M EACH_N if (IS_INSIDE) CELL = MAKE(factor * RE(total[m][n]), factor * IM(total[m][n]));
$END
