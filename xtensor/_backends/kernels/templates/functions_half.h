// The half dtypes to and from float32, rounded to nearest even. No step needs subnormal floats.

FUNCTION f32 from_bf16_$T(u16 bits) {
    return BITS_AS_f32((u32)bits << 16);
}

FUNCTION u16 to_bf16_$T(f32 x) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
    return pair;
#else
    const u32 bits = BITS_OF_f32(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

FUNCTION f32 from_f16_$T(u16 bits) {
#if defined(__CUDA_ARCH__)
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
#elif defined(cl_nv_compiler_options) || defined(__AMDGPU__)
    return vload_half(0, (const half *)&bits);
#else
    const u32 size = bits & 0x7fff, normal = (size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000);
    const f32 tiny = (f32)(i32)size * 0x1p-24f;
    return BITS_AS_f32((size < 0x400 ? BITS_OF_f32(tiny) : normal) | (u32)(bits & 0x8000) << 16);
#endif
}

FUNCTION u16 to_f16_$T(f32 x) {
    u16 bits;
#if defined(__CUDA_ARCH__)
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#elif defined(cl_nv_compiler_options) || defined(__AMDGPU__)
    vstore_half_rte(x, 0, (half *)&bits);
#else
    // Beside 0.5, the last bit of a float32 is worth as much as that of a subnormal float16.
    const u32 size = BITS_OF_f32(x) & 0x7fffffff, tiny = BITS_OF_f32(BITS_AS_f32(size) + 0.5f) - 0x3f000000;
    const u32 normal = LESSER((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00);
    bits = (size > 0x7f800000 ? 0x7e00 : size < 0x38800000 ? tiny : normal) | (BITS_OF_f32(x) >> 16 & 0x8000);
#endif
    return bits;
}

FUNCTION f32 to_odd_$T(f64 x) {
    // An inexact result gets an odd last bit, so that rounding it further does not round twice.
    const f32 near = (f32)x;
    const u32 bits = BITS_OF_f32(near) - (fabs((f64)near) > fabs(x));
    return (f64)near == x || x != x ? near : BITS_AS_f32(bits | 1);
}
