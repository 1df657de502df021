// Where the product kernels find element (m, k) of `a` and element (k, n) of `b`.
#define LOCATE_A(m, k) const int inside = 1; const INDEX at = batch * a_batch + (m) * a_row + (k) * a_column;
#define LOCATE_B(n, k) const int inside = 1; const INDEX at = batch * b_batch + (k) * b_row + (n) * b_column;
