// Joins what the groups of attention_few.c have left. A thread has one element of the result.
#define AHEAD 8  // shares whose loads are under way at once
#define EACH UNROLL for (int k = 0; k < AHEAD; k++)
$BEGIN
    const i64 e = THREAD_ID % $VALUE_WIDTH, line = THREAD_ID / $VALUE_WIDTH;
    const i64 row = line % length, head = line / length % heads, batch = line / (length * heads);
    if (batch >= batches) return;
    const int used = (GREATER($SEEN, 0) + $KEYS - 1) / $KEYS;
    $T peak = -INFINITY, level = 0, sum = 0, total = 0;
    for (int first = 0; first < used; first += AHEAD) {
        $T tops[AHEAD], sums[AHEAD], totals[AHEAD];
        EACH {
            GLOBAL const $T *own = shares + (line * parts + LESSER(first + k, used - 1)) * ($VALUE_WIDTH + 2);
            tops[k] = own[0], sums[k] = own[1], totals[k] = own[2 + e];
        }
        const $T earlier = peak;
        EACH peak = fmax(peak, tops[k]);
        level = peak == -INFINITY ? 0 : peak;
        const $T kept = exp(earlier - level);
        sum *= kept, total *= kept;
        EACH if (first + k < used) {
            const $T fading = exp(tops[k] - level);
            sum += sums[k] * fading;
            total += totals[k] * fading;
        }
    }
    if (sum == 0) sum = 1;  // a query that sees no key gives zeros
    result[batch * result_batch + head * result_head + row * result_row + e] = $PACK(total / sum);
    if (e == 0) peaks[line] = level, logs[line] = log(sum);
$END
