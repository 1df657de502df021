// A stable sort of each tile in local memory: by the keys' bits from `low` to `high`, four at a
// time, and then by `row_bits` of the row. The first `keep` of each row or piece go out.
// If it SPREADS, the bits are one digit, and the elements go to their places in the whole row, by
// `counts`: the running totals of each digit over the pieces.
#define SPREADS $SPREADS
#define HAS_PLACES (!SPREADS || $WITH_ORDER)
// Two counts share a word, and a ninth row of words keeps the scan from meeting in a bank.
#define COUNTER(digit) counters[((digit) & 7) * GROUP_SIZE + me]
#define HALF(digit) (((digit) & 8) * 2)
$BEGIN
    SHARED $U tile[TILE];
    SHARED u16 places[HAS_PLACES ? TILE : 1];
    SHARED u32 counters[9 * GROUP_SIZE], partial[GROUP_SIZE / 16 * 17], sections[GROUP_SIZE / 16];
    FIND_TILE
    u32 before, total;
    EACH_OWN {
        const int slot = me + k * GROUP_SIZE;
        tile[slot] = given[LESSER(slot, filled - 1)];
        if (HAS_PLACES) places[slot] = slot;
    }
    LOCAL_BARRIER;
    for (int shift = low; shift < (int)(high + row_bits); shift += 4) {
        $U own[OWN];
        u32 own_places[OWN], marks[OWN];  // a digit, and above it the thread's count of it so far
        UNROLL for (int k = 0; k < 9; k++) counters[k * GROUP_SIZE + me] = 0;
        EACH_OWN {
            own[k] = tile[me * OWN + k];
            if (HAS_PLACES) own_places[k] = places[me * OWN + k];
        }
        if (SPREADS || shift < high) {
            EACH_OWN marks[k] = KEY(own[k]) >> shift & 15;
        } else {
            EACH_OWN marks[k] = own_places[k] / span >> (shift - (int)high) & 15;
        }
        EACH_OWN {
            const u32 digit = me * OWN + k < filled ? marks[k] : 15, word = COUNTER(digit);
            COUNTER(digit) = word + (1u << HALF(digit));
            marks[k] = (word >> HALF(digit) & 0xffff) << 4 | digit;
        }
        LOCAL_BARRIER;
        before = 0;
        UNROLL for (int k = 0; k < 9; k++) before += counters[9 * me + k];
        GROUP_SCAN(before, total)
        before += total << 16;
        UNROLL for (int k = 0; k < 9; k++) {
            const u32 word = counters[9 * me + k];
            counters[9 * me + k] = before;
            before += word;
        }
        LOCAL_BARRIER;
        EACH_OWN marks[k] = (marks[k] >> 4) + (COUNTER(marks[k]) >> HALF(marks[k]) & 0xffff);
        EACH_OWN {
            tile[marks[k]] = own[k];
            if (HAS_PLACES) places[marks[k]] = own_places[k];
        }
        LOCAL_BARRIER;
    }

#if SPREADS
    COUNT_OTHER_TILES(counters)
#endif
    EACH_OWN {
        const int slot = me + k * GROUP_SIZE;
        const $U bits = tile[slot];
        const int line = SPREADS ? 0 : (u32)slot / span, column = slot - line * span;
        const i64 start = SPREADS ? counters[KEY(bits) >> low & (DIGITS - 1)] : piece * keep;
        const i64 at = (row + line) * kept + start + column;
        if (slot < filled && column < keep) {
            ((GLOBAL $BITS *)keys)[at] = bits;
            if (HAS_PLACES && with_order) {
                order[at] = has_order ? old_order[first + places[slot]] : piece * TILE + places[slot] - line * span;
            }
        }
    }
$END
