// A group has a tile: `together` whole rows, or one of the `pieces` of a longer row.
#define OWN $OWN  // odd, so that the threads' stretches of a tile start in different banks
#define TILE (OWN * GROUP_SIZE)
#define DIGITS $DIGITS
#define EACH_OWN UNROLL for (int k = 0; k < OWN; k++)
#define FIND_TILE \
    const int me = LOCAL_ID, span = LESSER(size, TILE); \
    const i64 piece = GROUP_ID % (u32)pieces, row = GROUP_ID / (u32)pieces * together; \
    const i64 first = row * size + piece * TILE; \
    const int filled = LESSER(LESSER(rows - row, together) * size - piece * TILE, TILE); \
    const $U flip = descending ? ~($U)0 : 0; \
    GLOBAL const $BITS *given = (GLOBAL const $BITS *)x + first;

// An element's bits as an unsigned number in the order of sorting. Zeros are equal, as NaNs are.
#define SIGN (($U)1 << (8 * sizeof($BITS) - 1))
#define INFINITE (sizeof($BITS) == 4 ? ($U)0x7f800000u : ($U)0x7ff0000000000000UL)
#if $IS_FLOAT
#define KEY(bits) ((((bits) & ~SIGN) > INFINITE ? ~($U)0 : (bits) & SIGN ? ($U)0 - (bits) : (bits) | SIGN) ^ flip)
#define ELEMENT(key) ((key) & SIGN ? (key) ^ SIGN : ($U)0 - (key))
#else
#define KEY(bits) (($U)(bits) ^ ($IS_SIGNED ? SIGN : 0) ^ flip)
#define ELEMENT(key) ((key) ^ ($IS_SIGNED ? SIGN : 0))
#endif

// Replaces `value` by the sum of the earlier threads' values; `total` is that of all.
#define GROUP_SCAN(value, total) \
    partial[me + me / 16] = value; \
    LOCAL_BARRIER; \
    if (me < GROUP_SIZE / 16) { \
        u32 terms[16], sum = 0; \
        UNROLL for (int k = 0; k < 16; k++) terms[k] = partial[17 * me + k]; \
        UNROLL for (int k = 0; k < 16; k++) partial[17 * me + k] = sum, sum += terms[k]; \
        sections[me] = sum; \
    } \
    LOCAL_BARRIER; \
    value = partial[me + me / 16], total = 0; \
    UNROLL for (int k = 0; k < GROUP_SIZE / 16; k++) total += sections[k], value += k < me / 16 ? sections[k] : 0;
// For each digit, how many elements of the row's other tiles go before this tile's with that digit.
#define COUNT_OTHER_TILES(out) \
    counts += row * pieces * DIGITS + LESSER(me, DIGITS - 1); \
    const u32 earlier = piece ? counts[(piece - 1) * DIGITS] : 0; \
    before = counts[(pieces - 1) * DIGITS] - (counts[piece * DIGITS] - earlier); \
    GROUP_SCAN(before, total) \
    out[me] = before + earlier; \
    LOCAL_BARRIER;
