#include <math.h>
#include <stdint.h>
typedef uint8_t b8; typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef float f32; typedef double f64;
typedef struct { f32 re, im; } c64;
typedef struct { f64 re, im; } c128;
#define FUNCTION static inline
#define LONG_FUNCTION static
#define GLOBAL
#define SIMD _Pragma("omp simd")
#define BITS_AS_f32(bits) (((union { u32 whole; f32 real; }){(u32)(bits)}).real)
#define BITS_AS_f64(bits) (((union { u64 whole; f64 real; }){(u64)(bits)}).real)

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
