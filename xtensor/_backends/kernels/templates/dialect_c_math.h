#include <math.h>

// glibc has vector forms of these, but announces them only under -ffast-math, which breaks NaN.
#if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__)
#define HAS_VECTORS(name) \
    __attribute__((simd("notinbranch"), const)) f32 name##f(f32); \
    __attribute__((simd("notinbranch"), const)) f64 name(f64);
HAS_VECTORS(exp) HAS_VECTORS(log) HAS_VECTORS(sin) HAS_VECTORS(cos)
__attribute__((simd("notinbranch"), const)) f32 powf(f32, f32);
__attribute__((simd("notinbranch"), const)) f64 pow(f64, f64);
#if __GLIBC_PREREQ(2, 35)
HAS_VECTORS(tanh) HAS_VECTORS(erf) HAS_VECTORS(erfc) HAS_VECTORS(expm1) HAS_VECTORS(log1p)
HAS_VECTORS(log2) HAS_VECTORS(log10) HAS_VECTORS(tan) HAS_VECTORS(atan) HAS_VECTORS(asin)
HAS_VECTORS(acos) HAS_VECTORS(sinh) HAS_VECTORS(cosh)
#endif
#endif

// Makes the names of the math functions follow their argument's type, as they do on a GPU.
#include <tgmath.h>
#undef I
#undef complex

// A call of the library's vector exp spills every register, and costs a softmax a third of its time.
#ifdef __FP_FAST_FMAF
FUNCTION f32 single_exp(f32 x) {
    x = x > 89.0f ? 89.0f : x;
    x = x < -104.0f ? -104.0f : x;
    // x = n log(2) + r. Adding 1.5 * 2^23 rounds n to a whole number, and puts it in the low bits.
    const union { f32 real; i32 whole; } shifted = {fmaf(x, 1.44269504f, 0x1.8p23f)};
    const f32 n = shifted.real - 0x1.8p23f;
    const f32 r = fmaf(n, 1.90465432e-9f, fmaf(n, -0x1.62e430p-1f, x));
    f32 series = fmaf(r, 1.0f / 5040, 1.0f / 720);
    series = fmaf(r, fmaf(r, series, 1.0f / 120), 1.0f / 24);
    series = fmaf(r, fmaf(r, series, 1.0f / 6), 0.5f);
    series = fmaf(r, fmaf(r, series, 1.0f), 1.0f);
    // In two factors, since 2^n itself can be out of range.
    const i32 power = shifted.whole - 0x4b400000, half = power >> 1;
    return series * BITS_AS_f32((u32)(half + 127) << 23) * BITS_AS_f32((u32)(power - half + 127) << 23);
}
#undef exp
#define exp(x) _Generic((x), f32: single_exp, default: exp)(x)
#endif
