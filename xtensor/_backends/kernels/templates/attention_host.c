// Attention for a few queries on the host. A unit is one query, which takes its keys in stretches.
#define STRETCH 64

void run(void **pointers, i64 first, i64 last) {
    const $S *queries = pointers[0], *keys = pointers[1], *values = pointers[2];
    const i64 *offsets = pointers[3];
    $S *results = pointers[4];
    $T *peaks = pointers[5], *logs = pointers[6];
    for (i64 unit = first; unit < last; unit++) {
        const i64 row = unit % LENGTH, head = unit / LENGTH % HEADS, batch = unit / (LENGTH * HEADS);
        const i64 offset = LESSER(offsets[batch * OFFSETS_BATCH], KEYS), seen = LESSER(row + offset + 1, KEYS);
        const $S *query = queries + batch * QUERY_BATCH + head * QUERY_HEAD + row * QUERY_ROW;
        const $S *key = keys + batch * KEY_BATCH + head / SHARING * KEY_HEAD;
        const $S *value = values + batch * VALUE_BATCH + head / SHARING * VALUE_HEAD;
        $T own[KEY_WIDTH], total[VALUE_WIDTH] = {0}, scores[STRETCH], peak = -INFINITY, sum = 0;
        for (int e = 0; e < KEY_WIDTH; e++) own[e] = $UNPACK(query[e]) * SCALE;
        for (i64 start = 0; start < seen; start += STRETCH) {
            const int count = LESSER(seen - start, STRETCH);
            $T highest = peak, part[VALUE_WIDTH] = {0}, part_sum = 0;
            for (int n = 0; n < count; n++) {
                $T score = 0;
                _Pragma("omp simd reduction(+:score)")
                for (int e = 0; e < KEY_WIDTH; e++) score += own[e] * $UNPACK(key[(start + n) * KEY_ROW + e]);
                scores[n] = score;
                highest = score > highest ? score : highest;
            }
            const $T shift = highest == -INFINITY ? 0 : highest, fading = exp(peak - shift);
            SIMD for (int n = 0; n < count; n++) scores[n] = exp(scores[n] - shift);
            for (int n = 0; n < count; n++) {
                part_sum += scores[n];
                SIMD for (int e = 0; e < VALUE_WIDTH; e++) part[e] += scores[n] * $UNPACK(value[(start + n) * VALUE_ROW + e]);
            }
            for (int e = 0; e < VALUE_WIDTH; e++) total[e] = total[e] * fading + part[e];
            sum = sum * fading + part_sum, peak = highest;
        }
        if (sum == 0) sum = 1;  // a query that sees no key gives zeros
        $S *result = results + batch * RESULT_BATCH + head * RESULT_HEAD + row * RESULT_ROW;
        for (int e = 0; e < VALUE_WIDTH; e++) result[e] = $PACK(total[e] / sum);
        peaks[unit] = peak == -INFINITY ? 0 : peak, logs[unit] = log(sum);
    }
}
