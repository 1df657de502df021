#define UNROLL _Pragma("unroll")
#define THREAD_ID ((i64)GROUP_ID * GROUP_SIZE + (i64)LOCAL_ID)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define IS_INF(a) (fabs(a) == INFINITY)
#define IS_FINITE(a) (fabs(a) < INFINITY)
// The order of sorting: NaN is the largest value.
#define SORTS_BEFORE(a, b) ((a) < (b) || ((b) != (b) && (a) == (a)))
