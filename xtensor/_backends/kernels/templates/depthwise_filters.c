// The gradient of the filters, in parts: a thread has one row of taps, and a stretch of the pixels.
$BEGIN
    const INDEX job = THREAD_ID, channel = job % (channels / WIDTH) * WIDTH;
    const INDEX i = job / (channels / WIDTH) % taps_y, part = job / (channels / WIDTH * taps_y);
    const INDEX last = LESSER((part + 1) * stretch, images * out_height * out_width);
    if (part * stretch >= last) return;
    $T total[$TAPS_X][WIDTH];
    UNROLL for (int j = 0; j < $TAPS_X; j++) CHANNELS total[j][c] = 0;
    for (INDEX pixel = part * stretch; pixel < last; pixel++) {
        const INDEX image = pixel / (out_width * out_height);
        const INDEX y = pixel / out_width % out_height * stride_y - top + i * gap_y;
        READ(g, second + pixel * channels + channel)
        UNROLL for (int j = 0; j < $TAPS_X; j++) {
            const INDEX x = pixel % out_width * stride_x - left + j * gap_x;
            if (y >= 0 && y < height && x >= 0 && x < width) {
                READ(a, first + ((image * height + y) * width + x) * channels + channel)
                CHANNELS total[j][c] = $MULTIPLY_ADD(a[c], g[c], total[j][c]);
            }
        }
    }
    UNROLL for (int j = 0; j < $TAPS_X; j++)
        WRITE(out + ((part * taps_y + i) * $TAPS_X + j) * channels + channel, total[j], $T, )
$END
