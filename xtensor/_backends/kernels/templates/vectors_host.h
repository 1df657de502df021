// What the host's products and convolutions share: a row of a block is two vectors.
#ifdef __clang__
#pragma clang fp contract(fast)
#else
#pragma GCC optimize("fp-contract=fast")
#endif
#define COLUMNS (2 * VECTOR_BYTES / (int)sizeof($T))
#define EACH_ROW _Pragma("GCC unroll 16") for (int row = 0; row < ROWS; row++)
typedef $T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof($T))));
