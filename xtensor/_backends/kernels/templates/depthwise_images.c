// The convolution, or if TRANSPOSED the gradient of its images: a thread has one pixel of the result.
$BEGIN
    const INDEX rows = $TRANSPOSED ? height : out_height, columns = $TRANSPOSED ? width : out_width;
    const INDEX from_rows = $TRANSPOSED ? out_height : height, from_columns = $TRANSPOSED ? out_width : width;
    const INDEX job = THREAD_ID, channel = job % (channels / WIDTH) * WIDTH, pixel = job / (channels / WIDTH);
    const INDEX column = pixel % columns, row = pixel / columns % rows, image = pixel / (columns * rows);
    if (image >= images) return;
    $T total[WIDTH];
    CHANNELS total[c] = 0;
    for (int i = 0; i < taps_y; i++) UNROLL for (int j = 0; j < $TAPS_X; j++) {
        INDEX y = row * stride_y - top + i * gap_y, x = column * stride_x - left + j * gap_x;
        int inside = 1;
        if ($TRANSPOSED) {
            y = row + top - i * gap_y, x = column + left - j * gap_x;
            inside = y % stride_y == 0 && x % stride_x == 0;
            y /= stride_y, x /= stride_x;
        }
        if (inside && y >= 0 && y < from_rows && x >= 0 && x < from_columns) {
            READ(a, first + ((image * from_rows + y) * from_columns + x) * channels + channel)
            READ(b, second + (i * $TAPS_X + j) * channels + channel)
            CHANNELS total[c] = $MULTIPLY_ADD(a[c], b[c], total[c]);
        }
    }
    WRITE(out + pixel * channels + channel, total, $S, $PACK)
$END
