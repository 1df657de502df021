// The gradient for the images as a product: input pixels by (tap, output channel), times the filters.
#define LOCATE_A(m, k) \
    const INDEX tap = (k) / outputs, image = (m) / (height * width); \
    const INDEX y = (m) / width % height + top - tap / taps_x * gap_y; \
    const INDEX x = (m) % width + left - tap % taps_x * gap_x; \
    const int inside = y >= 0 && y % stride_y == 0 && y / stride_y < out_height \
        && x >= 0 && x % stride_x == 0 && x / stride_x < out_width; \
    const INDEX pixel = (image * out_height + y / stride_y) * out_width + x / stride_x; \
    const INDEX at = (pixel * batches + batch) * outputs + (k) % outputs;
#define LOCATE_B(n, k) \
    const int inside = 1; \
    const INDEX at = (((k) / outputs * inputs + (n)) * batches + batch) * outputs + (k) % outputs;
