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
#define BITS_OF_f32(x) (((union { f32 real; u32 whole; }){(x)}).whole)
#define BITS_AS_f64(bits) (((union { u64 whole; f64 real; }){(u64)(bits)}).real)
