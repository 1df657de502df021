// A convolution in which each channel has a filter of its own. A thread takes WIDTH channels.
#define WIDTH $WIDTH
#define CHANNELS UNROLL for (int c = 0; c < WIDTH; c++)
#if WIDTH == 4
#define READ(values, from) \
    $T values[4]; { \
        const ${S}x4 raw = *(GLOBAL const ${S}x4 *)(from); \
        values[0] = $UNPACK(raw.x); values[1] = $UNPACK(raw.y); \
        values[2] = $UNPACK(raw.z); values[3] = $UNPACK(raw.w); \
    }
#define WRITE(to, values, TYPE, CONVERT) { \
    TYPE##x4 raw; \
    raw.x = CONVERT(values[0]); raw.y = CONVERT(values[1]); \
    raw.z = CONVERT(values[2]); raw.w = CONVERT(values[3]); \
    *(GLOBAL TYPE##x4 *)(to) = raw; \
}
#else
#define READ(values, from) $T values[1]; values[0] = $UNPACK(*(from));
#define WRITE(to, values, TYPE, CONVERT) *(to) = CONVERT(values[0]);
#endif
