// Contraction would let two kernels disagree about one expression.
#pragma OPENCL FP_CONTRACT OFF
typedef uchar b8; typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64; typedef float f32;
typedef uchar4 b8x4; typedef char4 i8x4; typedef short4 i16x4; typedef int4 i32x4;
typedef long4 i64x4; typedef uchar4 u8x4; typedef ushort4 u16x4; typedef uint4 u32x4;
typedef ulong4 u64x4; typedef float4 f32x4;
typedef struct __attribute__((aligned(8))) { f32 re, im; } c64;
typedef struct { c64 x, y, z, w; } c64x4;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64; typedef double4 f64x4;
typedef struct { f64 re, im; } c128;
typedef struct { c128 x, y, z, w; } c128x4;
#endif
#define FUNCTION static inline
#ifdef cl_nv_compiler_options
#define LONG_FUNCTION static __attribute__((noinline))
#else
#define LONG_FUNCTION static
#endif
#define GLOBAL __global
#define LOCAL __local
#define RESTRICT restrict
#define SHARED __local
// A CPU's driver takes long to build a kernel with barriers, even for a group of one.
#define BARRIER do { if (GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); } while (0)
#define LOCAL_BARRIER do { if (GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE); } while (0)
#define GROUP_ID get_group_id(0)
#define LOCAL_ID get_local_id(0)
#define ATOMIC_MAX atomic_max
#define BITS_AS_f32(bits) as_float((u32)(bits))
#define BITS_OF_f32(x) as_uint(x)
#define BITS_AS_f64(bits) as_double((u64)(bits))
