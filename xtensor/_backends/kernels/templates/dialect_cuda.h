typedef unsigned char b8; typedef signed char i8; typedef short i16; typedef int i32;
typedef long long i64; typedef unsigned char u8; typedef unsigned short u16;
typedef unsigned int u32; typedef unsigned long long u64; typedef float f32; typedef double f64;
struct __align__(8) c64 { f32 re, im; };
struct c128 { f64 re, im; };
#define FOUR_OF(T, bytes) struct __align__(bytes) T##x4 { T x, y, z, w; };
FOUR_OF(b8, 4) FOUR_OF(i8, 4) FOUR_OF(u8, 4) FOUR_OF(i16, 8) FOUR_OF(u16, 8)
FOUR_OF(i32, 16) FOUR_OF(u32, 16) FOUR_OF(f32, 16) FOUR_OF(i64, 16) FOUR_OF(u64, 16)
FOUR_OF(f64, 16) FOUR_OF(c64, 8) FOUR_OF(c128, 8)
#define FUNCTION static __device__ inline
#define LONG_FUNCTION static __device__ __noinline__
#define GLOBAL
#define LOCAL
#define RESTRICT __restrict__
#define SHARED __shared__
#define BARRIER __syncthreads()
#define LOCAL_BARRIER __syncthreads()
#define GROUP_ID blockIdx.x
#define LOCAL_ID threadIdx.x
#define ATOMIC_MAX atomicMax
#define BITS_AS_f32(bits) __uint_as_float((u32)(bits))
#define BITS_OF_f32(x) __float_as_uint(x)
#define BITS_AS_f64(bits) __longlong_as_double((i64)(bits))
#ifndef INFINITY
#define INFINITY __uint_as_float(0x7f800000u)
#endif
#ifndef NAN
#define NAN __uint_as_float(0x7fc00000u)
#endif
