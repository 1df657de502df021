// A softmax that is corrected as further keys come: when a row's peak rises, its sums shrink.

// Combines a value of each thread that has a part of a row. The cells must be free.
#define ACROSS_ROWS(values, COMBINE) \
    EACH(m, OWN) ((LOCAL $T *)&cells[ROW(m)])[thread_n] = values[m]; \
    LOCAL_BARRIER; \
    EACH(m, OWN) EACH(k, THREADS_N / 4) { \
        const ${T}x4 four = cells[ROW(m)][k]; \
        const $T part = COMBINE(COMBINE(four.x, four.y), COMBINE(four.z, four.w)); \
        values[m] = k ? COMBINE(values[m], part) : part; \
    }
#define PLUS(a, b) ((a) + (b))

$BEGIN
    DECLARE_TILES
    SHARED ${T}x4 cells[TILE][THREADS_N / 4 + 1];
    // The last queries see the most keys, so they start first.
    const i64 group = GROUP_ID, head = group % heads, batch = group / heads % batches;
    const i64 first_row = ((length - 1) / TILE - group / (heads * batches)) * TILE;
    const i64 key_head_number = head / (heads / key_heads), offset = OFFSET;
    const i64 seen = SEEN_BY(first_row + TILE);
    const int rows = LESSER(length - first_row, TILE);

    $T total[VALUE_CHUNKS][OWN][4], peak[OWN], sum[OWN];
    EACH(chunk, VALUE_CHUNKS) CLEAR(total[chunk])
    EACH(m, OWN) { peak[m] = -INFINITY; sum[m] = 0; }
    for (i64 first_key = 0; first_key < seen; first_key += TILE) {
        const int columns = LESSER(seen - first_key, TILE);
        $T scores[OWN][4], highest[OWN];
        DOTS(scores, HEAD(query, head) + first_row * query_row, query_row, rows, scale,
             HEAD(key, key_head_number) + first_key * key_row, key_row, columns, $KEY_WIDTH)
        HIDE(scores)
        EACH(m, OWN) {
            highest[m] = peak[m];
            EACH(n, 4) highest[m] = fmax(highest[m], scores[m][n]);
        }
        ACROSS_ROWS(highest, fmax)
        EACH(m, OWN) {
            const $T shift = highest[m] == -INFINITY ? 0 : highest[m], fading = exp(peak[m] - shift);
            peak[m] = highest[m];
            sum[m] *= fading;
            EACH(chunk, VALUE_CHUNKS) EACH(n, 4) total[chunk][m][n] *= fading;
            EACH(n, 4) {
                const $T power = exp(scores[m][n] - shift);
                sum[m] += power;
                CELL(left, m, n) = power * SURVIVAL(m, n);
            }
        }
        EACH(chunk, VALUE_CHUNKS) {
            STAGE(right, HEAD(value, key_head_number) + first_key * value_row, value_row, columns,
                  $VALUE_WIDTH, chunk, 1)
            LOCAL_BARRIER;
            ADD_PRODUCT(total[chunk], left, right)
            LOCAL_BARRIER;
        }
    }

    ACROSS_ROWS(sum, PLUS)
    EACH(m, OWN) if (ROW(m) < rows) {
        const i64 row = first_row + ROW(m);
        const $T divisor = sum[m] == 0 ? 1 : sum[m];  // a query that sees no key gives zeros
        EACH(chunk, VALUE_CHUNKS)
            WRITE_ROW(HEAD(result, head) + row * result_row, $VALUE_WIDTH, chunk, total[chunk][m], 1 / divisor)
        if (thread_n == 0) {
            peaks[(batch * heads + head) * length + row] = peak[m] == -INFINITY ? 0 : peak[m];
            logs[(batch * heads + head) * length + row] = log(divisor);
        }
    }
$END
