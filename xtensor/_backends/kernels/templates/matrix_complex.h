// The arithmetic of the matrix kernels, for complex numbers.
#define MAKE(re, im) make_$T(re, im)
#define RE(a) (a).re
#define IM(a) (a).im
#define CONJUGATE_IF(condition, a) MAKE(RE(a), (condition) ? -IM(a) : IM(a))
#define PLUS(a, b) cadd_$T(a, b)
#define MINUS(a, b) csub_$T(a, b)
#define SQUARED(a) (RE(a) * RE(a) + IM(a) * IM(a))
#define TIMES(a, b) cmul_$T(a, b)
// Rounding must not keep a number over itself from being 1: equal rows then cancel exactly.
#define OVER(a, b) \
    (RE(a) - RE(b) == 0 && IM(a) - IM(b) == 0 && !IS_ZERO(b) ? MAKE(1, 0) : cdiv_$T(a, b))
#define MINUS_PRODUCT(c, a, b) MAKE( \
    fma(IM(a), IM(b), fma(-RE(a), RE(b), RE(c))), fma(-IM(a), RE(b), fma(-RE(a), IM(b), IM(c))))
#define MAGNITUDE(a) hypot(RE(a), IM(a))
