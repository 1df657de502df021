// Attention for a few queries, where reading the keys is all the work. A group takes one query and
// $KEYS of its keys, and leaves their peak, their sum and their share of the result. Its loops have
// fixed lengths and repeat the last key, so that all the loads of a thread are under way at once.
#define HEAD(table, head) (table + batch * table##_batch + (head) * table##_head)
#define LANES (GROUP_SIZE / $KEYS)
#define STEP ($HAS_VECTORS ? 4 : 1)
$BEGIN
    SHARED $T products[GROUP_SIZE], powers[$KEYS];
    const int thread = LOCAL_ID, own = thread / LANES;
    const i64 line = GROUP_ID % (batches * heads * length), part = GROUP_ID / (batches * heads * length);
    const i64 row = line % length, head = line / length % heads, batch = line / (length * heads);
    const i64 key_head_number = head / (heads / key_heads), first_key = part * $KEYS;
    // A group without keys goes through the barriers too: PoCL miscompiles a return before them.
    const int count = GREATER(LESSER($SEEN - first_key, $KEYS), 0);
    // The first column of values travels beside the keys.
    GLOBAL const $S *from = HEAD(value, key_head_number) + first_key * value_row;
    $S values[$KEYS];
#define FETCH(e) UNROLL for (int n = 0; n < $KEYS; n++) values[n] = from[LESSER(n, count - 1) * value_row + e];
    if (count && thread < $VALUE_WIDTH) FETCH(thread)
    $T product = 0;
    if (own < count) {
        GLOBAL const $S *a = HEAD(query, head) + row * query_row;
        GLOBAL const $S *b = HEAD(key, key_head_number) + (first_key + own) * key_row;
        const $T scale = BITS_AS_$T(scale_bits);
        _Pragma("unroll 8") for (int start = 0; start < $KEY_WIDTH; start += LANES * STEP) {
            const int e = start + thread % LANES * STEP, at = LESSER(e, $KEY_WIDTH - STEP);
#if $HAS_VECTORS
            const ${S}x4 q = *(GLOBAL const ${S}x4 *)(a + at), k = *(GLOBAL const ${S}x4 *)(b + at);
#define TERM(part) ($UNPACK(q.part) * scale * $UNPACK(k.part))
            const $T terms = TERM(x) + TERM(y) + (TERM(z) + TERM(w));
#else
            const $T terms = $UNPACK(a[at]) * scale * $UNPACK(b[at]);
#endif
            product += e == at ? terms : 0;
        }
    }
    products[thread] = product;
    LOCAL_BARRIER;
    $T score = -INFINITY;
    if (thread < count) {
        score = 0;
        UNROLL for (int lane = 0; lane < LANES; lane++) score += products[thread * LANES + lane];
#if $MASK_KIND
        const i64 at = row * mask_row + (first_key + thread) * mask_column;
#if $MASK_KIND == 2
        score += ($T)$FROM_MASK(HEAD(mask, head)[at]);
#else
        score = HEAD(mask, head)[at] ? score : -INFINITY;
#endif
#endif
    }
    if (thread < $KEYS) powers[thread] = score;
    LOCAL_BARRIER;
    $T peak = -INFINITY;
    if (thread < count) UNROLL for (int n = 0; n < $KEYS; n++) peak = fmax(peak, powers[n]);
    LOCAL_BARRIER;
    if (thread < $KEYS) powers[thread] = exp(score - (peak == -INFINITY ? 0 : peak));
    LOCAL_BARRIER;

    GLOBAL $T *share = shares + (line * parts + part) * ($VALUE_WIDTH + 2);
    for (int e = thread; count && e < $VALUE_WIDTH; e += GROUP_SIZE) {
        if (e > thread) FETCH(e)
        $T total = 0, sum = 0;
        UNROLL for (int n = 0; n < $KEYS; n++) {
            total += n < count ? powers[n] * $UNPACK(values[n]) : 0;
            sum += powers[n];
        }
        share[2 + e] = total;
        if (e == 0) share[0] = peak, share[1] = sum;
    }
$END
