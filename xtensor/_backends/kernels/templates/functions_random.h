// The C forms of the primitives in _core/random_ops.py.

FUNCTION u64 threefry_$T(u64 counter, u64 key) {
#define MIX(distance) x += y; y = (y << distance | y >> (32 - distance)) ^ x;
    const u32 k0 = (u32)key, k1 = (u32)(key >> 32), k2 = k0 ^ k1 ^ 0x1BD11BDAu;
    u32 x = (u32)counter + k0, y = (u32)(counter >> 32) + k1;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k1; y += k2 + 1;
    MIX(17) MIX(29) MIX(16) MIX(24) x += k2; y += k0 + 2;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k0; y += k1 + 3;
    MIX(17) MIX(29) MIX(16) MIX(24) x += k1; y += k2 + 4;
    MIX(13) MIX(15) MIX(26) MIX(6)  x += k2; y += k0 + 5;
    return (u64)y << 32 | x;
#undef MIX
}

FUNCTION u64 threefry_below_$T(u64 counter, u64 key, u64 limit) {
    if (limit == 0) return 0;
    const u64 surplus = (0 - limit) % limit;
    u64 bits = threefry_$T(counter, key);
    while (bits < surplus) {
        key += 0x9E3779B97F4A7C15UL;
        bits = threefry_$T(counter, key);
    }
    return bits % limit;
}
