// A tridiagonal matrix of `size` is halved `depth` times, and the first half always gets the room of
// the larger. Block `number` of the stack has `length` rows from `start`, `left` in its first half.
#define FIND_BLOCK(number) \
    i64 start = ((number) >> depth) * size; \
    int length = size, room = size; \
    for (int bit = depth - 1; bit >= 0; bit--) { \
        room = (room + 1) / 2; \
        const int taken = LESSER(length, room); \
        if ((number) >> bit & 1) start += taken, length -= taken; \
        else length = taken; \
    } \
    const int left = LESSER(length, (room + 1) / 2);

// For a team to each row `own` of a block. A block that is short of its room has idle teams.
#define JOIN_ROW \
    SHARED $T sums[GROUP_SIZE]; \
    JOIN_TEAM \
    FIND_BLOCK(matrix / width) \
    const int is_row = is_active && matrix % width < length, own = is_row ? matrix % width : 0; \
    if (!is_row) start = 0; \
    const int is_kept = is_row && weights[start + own] != 0; \
    const $T coupling = left < length && is_row ? fabs(beside[start + left - 1]) : 0; \
    poles += start, weights += start, origins += start, offsets += start;
#define EACH_POLE _Pragma("unroll 4") for (int i = lane; i < (is_kept ? length : 0); i += lanes)
