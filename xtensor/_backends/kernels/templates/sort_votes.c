// What sort_tile.c does if it spreads, for CUDA alone, with a thread for each of 256 digits.
// A warp ranks 32 keys by all eight bits at once: votes tell a lane which others have its digit.
// Integer instructions bound its time, and C's form of this step takes twice as many.
#define VOTE(votes, digit, bit) \
    asm volatile( \
        "{.reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;" \
        "vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0;}" : "=r"(votes) : "r"(digit), "r"(bit))
#define EACH_WARP UNROLL for (int n = 0; n < GROUP_SIZE / 32; n++)
#undef __launch_bounds__  // few enough registers for three groups at a time
#define __launch_bounds__(size) __attribute__((launch_bounds(size, 3)))
$BEGIN
    SHARED $U tile[TILE];
    SHARED u8 digits[TILE];
    SHARED u16 places[$WITH_ORDER ? TILE : 1];
    SHARED u32 counters[GROUP_SIZE / 32 * DIGITS], starts[DIGITS];
    SHARED u32 partial[GROUP_SIZE / 16 * 17], sections[GROUP_SIZE / 16];
    FIND_TILE
    const int lane = me % 32, stretch = me / 32 * 32 * OWN + lane;
    u32 *const of_warp = counters + me / 32 * DIGITS;
    u32 before, total, marks[OWN];  // a digit, and above it the warp's count of it so far
    $U own[OWN];
    EACH_OWN own[k] = 32 * k < filled - stretch ? given[stretch + 32 * k] : 0;
    EACH_WARP counters[n * DIGITS + me] = 0;
    COUNT_OTHER_TILES(starts)
    EACH_OWN {
        const u32 beyond = filled - stretch - 32 * k - 1 >> 31;  // what is not filled goes last
        const u32 digit = (KEY(own[k]) >> (int)low | beyond) & (DIGITS - 1);
        u32 alike = ~0u, votes;
        UNROLL for (int bit = 1; bit < DIGITS; bit *= 2) {
            VOTE(votes, digit, bit);
            alike &= votes;
        }
        const u32 rank = of_warp[digit] + __popc(alike & (1u << lane) - 1);
        marks[k] = rank * DIGITS + digit;
        __syncwarp();
        if (alike <= (2u << lane) - 1) of_warp[digit] = rank + 1;
        __syncwarp();
    }
    LOCAL_BARRIER;
    u32 earlier_warps[GROUP_SIZE / 32];
    before = 0;
    EACH_WARP earlier_warps[n] = before, before += counters[n * DIGITS + me];
    GROUP_SCAN(before, total)
    EACH_WARP counters[n * DIGITS + me] = before + earlier_warps[n];
    LOCAL_BARRIER;
    EACH_OWN {
        const u32 slot = marks[k] / DIGITS + of_warp[marks[k] % DIGITS];
        tile[slot] = own[k], digits[slot] = marks[k];
        if ($WITH_ORDER) places[slot] = stretch + 32 * k;
    }
    LOCAL_BARRIER;
    $BITS *const line = ($BITS *)keys + row * size;
    EACH_OWN {
        const u32 slot = LESSER(me + k * GROUP_SIZE, filled - 1), at = starts[digits[slot]] + slot;
        line[at] = tile[slot];
        if ($WITH_ORDER) order[row * size + at] = has_order ? old_order[first + places[slot]] : piece * TILE + places[slot];
    }
$END
