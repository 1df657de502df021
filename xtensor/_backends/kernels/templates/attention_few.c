// Attention for a few queries, where reading the keys is all the work. A group takes one query and
// GROUP_SIZE of its keys, and leaves their peak, their sum and their share of the result.
#define HEAD(table, head) (table + batch * table##_batch + (head) * table##_head)
$BEGIN
    SHARED $T powers[GROUP_SIZE], own[$KEY_WIDTH];
    const int thread = LOCAL_ID;
    const i64 group = GROUP_ID, part = group % parts, row = group / parts % length;
    const i64 head = group / (parts * length) % heads, batch = group / (parts * length * heads);
    const i64 key_head_number = head / (heads / key_heads), first_key = part * GROUP_SIZE;
    // A group without keys goes through the barriers too: PoCL miscompiles a return before them.
    const int count = GREATER(LESSER($SEEN - first_key, GROUP_SIZE), 0);
    for (int e = thread; count && e < $KEY_WIDTH; e += GROUP_SIZE)
        own[e] = $UNPACK(HEAD(query, head)[row * query_row + e]) * BITS_AS_$T(scale_bits);
    LOCAL_BARRIER;

    $T score = -INFINITY;
    if (thread < count) {
        GLOBAL const $S *from = HEAD(key, key_head_number) + (first_key + thread) * key_row;
        score = 0;
        _Pragma("unroll 16") for (int e = 0; e < $KEY_WIDTH; e += $HAS_VECTORS ? 4 : 1) {
            if ($HAS_VECTORS) {
                const ${S}x4 raw = *(GLOBAL const ${S}x4 *)(from + e);
                score += own[e] * $UNPACK(raw.x) + own[e + 1] * $UNPACK(raw.y)
                    + (own[e + 2] * $UNPACK(raw.z) + own[e + 3] * $UNPACK(raw.w));
            } else score += own[e] * $UNPACK(from[e]);
        }
#if $MASK_KIND
        const i64 at = row * mask_row + (first_key + thread) * mask_column;
        score = $MASK_KIND == 2 ? score + ($T)$FROM_MASK(HEAD(mask, head)[at]) : HEAD(mask, head)[at] ? score : -INFINITY;
#endif
    }
    powers[thread] = score;
    LOCAL_BARRIER;
    $T peak = -INFINITY;
    for (int n = 0; n < count; n++) peak = fmax(peak, powers[n]);
    LOCAL_BARRIER;
    powers[thread] = exp(score - (peak == -INFINITY ? 0 : peak));
    LOCAL_BARRIER;

    GLOBAL $T *share = shares + group * ($VALUE_WIDTH + 2);
    for (int e = thread; count && e < $VALUE_WIDTH; e += GROUP_SIZE) {
        GLOBAL const $S *from = HEAD(value, key_head_number) + first_key * value_row + e;
        $T total = 0, sum = 0;
        _Pragma("unroll 16") for (int n = 0; n < count; n++) {
            total += powers[n] * $UNPACK(from[n * value_row]);
            sum += powers[n];
        }
        share[2 + e] = total;
        if (e == 0) share[0] = peak, share[1] = sum;
    }
$END
