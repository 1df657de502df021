// A team goes through a panel in strips of columns, and a thread keeps its rows of a strip in
// registers. Those cannot be indexed, so a finished column is dropped and the others move up.
#define OWN $OWN
#define STRIP $STRIP
#define ROW (lane + n * (int)lanes)
#if $IS_UNROLLED
#define EACH_ROW UNROLL for (int n = 0; n < OWN; n++)
#else
#define EACH_ROW for (int n = 0; ROW < own_rows; n++)
#endif
#define EACH_COLUMN UNROLL for (int k = 0; k < STRIP; k++)
#define EACH_LATER_COLUMN UNROLL for (int k = 1; k < STRIP; k++)
