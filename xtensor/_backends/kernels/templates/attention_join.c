// Joins what the groups of attention_few.c have left. A thread has one element of the result.
$BEGIN
    const i64 e = THREAD_ID % $VALUE_WIDTH, line = THREAD_ID / $VALUE_WIDTH;
    const i64 row = line % length, head = line / length % heads, batch = line / (length * heads);
    if (batch >= batches) return;
    const i64 used = (GREATER($SEEN, 0) + $KEYS - 1) / $KEYS;
    GLOBAL const $T *own = shares + line * parts * ($VALUE_WIDTH + 2);
    $T peak = -INFINITY, sum = 0, total = 0;
    _Pragma("unroll 8") for (int n = 0; n < used; n++) peak = fmax(peak, own[n * ($VALUE_WIDTH + 2)]);
    if (peak == -INFINITY) peak = 0;
    _Pragma("unroll 8") for (int n = 0; n < used; n++, own += $VALUE_WIDTH + 2) {
        const $T fading = exp(own[0] - peak);
        sum += own[1] * fading;
        total += own[2 + e] * fading;
    }
    if (sum == 0) sum = 1;  // a query that sees no key gives zeros
    result[batch * result_batch + head * result_head + row * result_row + e] = $PACK(total / sum);
    if (e == 0) peaks[line] = peak, logs[line] = log(sum);
$END
