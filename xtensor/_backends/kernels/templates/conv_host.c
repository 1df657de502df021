// Convolutions on the host, without unfolding the images. A block of ROWS x COLUMNS results stays
// in vector registers. The sizes, and which of the three products is meant, are macros.

// The CHANNELS of the source that a tap joins to a pixel of the result; null in the padding.
static inline const $T *source_of(const $T *source, i64 pixel, int tap) {
    const i64 image = pixel / (TO_HEIGHT * TO_WIDTH);
    int y = pixel / TO_WIDTH % TO_HEIGHT, x = pixel % TO_WIDTH;
#if FOR_IMAGES
    y += TOP - tap / TAPS_X * GAP_Y, x += LEFT - tap % TAPS_X * GAP_X;
    if (y % STRIDE_Y || x % STRIDE_X) return 0;
    y /= STRIDE_Y, x /= STRIDE_X;
#else
    y = y * STRIDE_Y - TOP + tap / TAPS_X * GAP_Y, x = x * STRIDE_X - LEFT + tap % TAPS_X * GAP_X;
#endif
    if (y < 0 || y >= FROM_HEIGHT || x < 0 || x >= FROM_WIDTH) return 0;
    return source + ((image * FROM_HEIGHT + y) * FROM_WIDTH + x) * FROM_CHANNELS;
}

#if FOR_FILTERS
// A unit is one tap for one part of the pixels. It fills its own (CHANNELS, OUTPUTS) of the result.
void run(void **pointers, i64 first, i64 last) {
    for (i64 unit = first; unit < last; unit++) {
        $T *out = ($T *)pointers[2] + unit * CHANNELS * OUTPUTS;
        for (i64 cell = 0; cell < CHANNELS * OUTPUTS; cell++) out[cell] = 0;
        const i64 stop = LESSER((unit / TAPS + 1) * PIXELS_IN_UNIT, PIXELS);
        for (i64 pixel = unit / TAPS * PIXELS_IN_UNIT; pixel < stop;) {
            const $T *from[64], *gradient[64];
            int count = 0;
            for (; count < 64 && pixel < stop; pixel++) {
                gradient[count] = (const $T *)pointers[1] + pixel * OUTPUTS;
                count += (from[count] = source_of(pointers[0], pixel, unit % TAPS)) != 0;
            }
            for (int column = 0; column < OUTPUTS; column += COLUMNS) for (int channel = 0; channel < CHANNELS; channel += ROWS) {
                Vector left[ROWS] = {0}, right[ROWS] = {0};
                for (int k = 0; k < count; k++) {
                    const Vector *factor = (const Vector *)(gradient[k] + column);
                    EACH_ROW left[row] += from[k][channel + row] * factor[0], right[row] += from[k][channel + row] * factor[1];
                }
                EACH_ROW {
                    Vector *total = (Vector *)(out + (channel + row) * OUTPUTS + column);
                    total[0] += left[row], total[1] += right[row];
                }
            }
        }
    }
}
#else
// A unit is some pixels of the result. The filters come as (block, tap, channel, COLUMNS).
void run(void **pointers, i64 first, i64 last) {
    static const $T zeros[CHANNELS];
    for (i64 unit = first; unit < last; unit++) {
        const i64 start = unit * PIXELS_IN_UNIT, count = LESSER(PIXELS - start, PIXELS_IN_UNIT);
        const $T *from[TAPS][PIXELS_IN_UNIT];
        for (int tap = 0; tap < TAPS; tap++) for (int pixel = 0; pixel < PIXELS_IN_UNIT; pixel++) {
            const $T *found = pixel < count ? source_of(pointers[0], start + pixel, tap) : 0;
            from[tap][pixel] = found ? found : zeros;
        }
        for (int column = 0; column < OUTPUTS; column += COLUMNS) for (int pixel = 0; pixel < count; pixel += ROWS) {
            const Vector *factor = (const Vector *)((const $T *)pointers[1] + (i64)column * TAPS * CHANNELS);
            Vector left[ROWS] = {0}, right[ROWS] = {0};
            for (int tap = 0; tap < TAPS; tap++) {
                const $T *const *rows = from[tap] + pixel;
                for (int channel = 0; channel < CHANNELS; channel++, factor += 2)
                    EACH_ROW left[row] += rows[row][channel] * factor[0], right[row] += rows[row][channel] * factor[1];
            }
            EACH_ROW if (pixel + row < count) {
                Vector *out = (Vector *)(($T *)pointers[2] + (start + pixel + row) * OUTPUTS + column);
                out[0] = left[row], out[1] = right[row];
            }
        }
    }
}
#endif
