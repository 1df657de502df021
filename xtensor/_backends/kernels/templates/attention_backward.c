// The gradients of attention. The weights come again from each row's peak and log, and `means` has
// the dot product of each row of the result with its gradient.
$BEGIN
    DECLARE_TILES
    const i64 group = GROUP_ID, part = group % parts, key_head_number = group / parts % key_heads;
    const i64 batch = group / (parts * key_heads), offset = OFFSET, sharing = heads / key_heads;
    const i64 row_tiles = (length + TILE - 1) / TILE, seen = SEEN_BY(length);

    // Early keys are seen by more queries, so the parts take their turns there and back.
    for (i64 lap = 0; lap * parts * TILE < keys; lap++) {
        const i64 first_key = (lap * parts + (lap % 2 ? parts - 1 - part : part)) * TILE;
        const int columns = GREATER(LESSER(seen - first_key, TILE), 0);
        const i64 first_tile = $IS_CAUSAL ? GREATER(first_key - offset, 0) / TILE : 0;
        const i64 tiles = columns ? row_tiles - first_tile : 0;
        GLOBAL const $S *own_keys = HEAD(key, key_head_number) + first_key * key_row;
        $T for_keys[KEY_CHUNKS][OWN][4], for_values[VALUE_CHUNKS][OWN][4];
        EACH(chunk, KEY_CHUNKS) CLEAR(for_keys[chunk])
        EACH(chunk, VALUE_CHUNKS) CLEAR(for_values[chunk])

        for (i64 job = 0; job < tiles * sharing; job++) {
            const i64 head = key_head_number * sharing + job % sharing;
            const i64 first_row = (first_tile + job / sharing) * TILE;
            const int rows = LESSER(length - first_row, TILE);
            GLOBAL const $S *own_queries = HEAD(query, head) + first_row * query_row;
            GLOBAL const $S *own_g = HEAD(g, head) + first_row * g_row;
            $T weights[OWN][4], slopes[OWN][4];
            DOTS(weights, own_queries, query_row, rows, scale, own_keys, key_row, columns, $KEY_WIDTH)
            HIDE(weights)
            LOCAL_BARRIER;
            DOTS(slopes, own_g, g_row, rows, 1,
                 HEAD(value, key_head_number) + first_key * value_row, value_row, columns, $VALUE_WIDTH)
            LOCAL_BARRIER;
            EACH(m, OWN) {
                const i64 at = (batch * heads + head) * length + first_row + LESSER(ROW(m), rows - 1);
                const $T peak = peaks[at], shift = logs[at], mean = means[at];
                EACH(n, 4) {
                    const $T weight = exp(weights[m][n] - peak - shift), survival = SURVIVAL(m, n);
                    slopes[m][n] = weight == 0 ? 0 : weight * (slopes[m][n] * survival - mean);
                    CELL(right, m, n) = weight * survival;
                }
            }

            // The last chunk of the result's gradient is still in its tile.
            EACH(back, VALUE_CHUNKS) {
                if (back) STAGE(left, own_g, g_row, rows, $VALUE_WIDTH, VALUE_CHUNKS - 1 - back, 1)
                LOCAL_BARRIER;
                ADD_TURNED(for_values[VALUE_CHUNKS - 1 - back], right, left)
                LOCAL_BARRIER;
            }
            EACH(m, OWN) EACH(n, 4) CELL(right, m, n) = slopes[m][n];
            EACH(chunk, KEY_CHUNKS) {
                STAGE(left, own_queries, query_row, rows, $KEY_WIDTH, chunk, scale)
                LOCAL_BARRIER;
                ADD_TURNED(for_keys[chunk], right, left)
                LOCAL_BARRIER;
                STAGE(left, own_keys, key_row, columns, $KEY_WIDTH, chunk, scale)
                // Each thread meets the same cells of the queries' gradient in every lap.
                const int column = chunk * TILE + 4 * thread_n;
                GLOBAL $T *shares = HEAD(by_query, head) + part * part_size + first_row * by_query_row + column;
                $T for_queries[OWN][4];
                CLEAR(for_queries)
                EACH(m, OWN) if (ROW(m) < rows && column < $KEY_WIDTH) {
                    GLOBAL const $T *from = shares + ROW(m) * by_query_row;
                    if ($HAS_VECTORS) {
                        const ${T}x4 four = *(GLOBAL const ${T}x4 *)from;
                        EACH(n, 4) for_queries[m][n] = PART(four, n);
                    } else EACH(n, 4) if (column + n < $KEY_WIDTH) for_queries[m][n] = from[n];
                }
                LOCAL_BARRIER;
                ADD_PRODUCT(for_queries, right, left)
                EACH(m, OWN) if (ROW(m) < rows && column < $KEY_WIDTH) {
                    GLOBAL $T *to = shares + ROW(m) * by_query_row;
                    if ($HAS_VECTORS) {
                        ${T}x4 four;
                        four.x = for_queries[m][0]; four.y = for_queries[m][1];
                        four.z = for_queries[m][2]; four.w = for_queries[m][3];
                        *(GLOBAL ${T}x4 *)to = four;
                    } else EACH(n, 4) if (column + n < $KEY_WIDTH) to[n] = for_queries[m][n];
                }
                LOCAL_BARRIER;
            }
        }

        EACH(m, OWN) if (first_key + TURNED_ROW(m) < keys) {
            const i64 row = first_key + TURNED_ROW(m);
            EACH(chunk, KEY_CHUNKS)
                WRITE_ROW(HEAD(by_key, key_head_number) + row * by_key_row, $KEY_WIDTH, chunk, for_keys[chunk][m], 1)
            EACH(chunk, VALUE_CHUNKS)
                WRITE_ROW(HEAD(by_value, key_head_number) + row * by_value_row, $VALUE_WIDTH, chunk, for_values[chunk][m], 1)
        }
    }
$END
