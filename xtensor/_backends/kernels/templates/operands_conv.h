// A convolution as a product: pixels by (tap, input channel), times the filters. A batch is a group.
#define LOCATE_PATCH(pixel, tap_channel) \
    const INDEX tap = (tap_channel) / inputs, image = (pixel) / (out_height * out_width); \
    const INDEX y = (pixel) / out_width % out_height * stride_y - top + tap / taps_x * gap_y; \
    const INDEX x = (pixel) % out_width * stride_x - left + tap % taps_x * gap_x; \
    const int inside = y >= 0 && y < height && x >= 0 && x < width; \
    const INDEX at = (((image * height + y) * width + x) * batches + batch) * inputs + (tap_channel) % inputs;
#define LOCATE_B(n, k) const int inside = 1; const INDEX at = ((k) * batches + batch) * outputs + (n);
#if $FOR_FILTERS
#define LOCATE_A(m, k) LOCATE_PATCH(k, m)
#else
#define LOCATE_A(m, k) LOCATE_PATCH(m, k)
#endif
