// Scalar functions of complex numbers, with the standard's special values. None overflows unless
// its result does. None assigns to a complex parameter: rusticl 22 passes those by reference.

FUNCTION $T make_$T($R re, $R im) {
    $T z;
    z.re = re;
    z.im = im;
    return z;
}

FUNCTION $T cadd_$T($T a, $T b) { return make_$T(a.re + b.re, a.im + b.im); }

FUNCTION $T csub_$T($T a, $T b) { return make_$T(a.re - b.re, a.im - b.im); }

FUNCTION $T cmul_$T($T a, $T b) {
    return make_$T(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

FUNCTION $T cscale_$T($T z, $R factor) { return make_$T(z.re * factor, z.im * factor); }

FUNCTION $T cldexp_$T($T z, int exponent) {
    return make_$T(ldexp(z.re, exponent), ldexp(z.im, exponent));
}

FUNCTION $T ctimes_i_$T($T z) { return make_$T(-z.im, z.re); }

FUNCTION $T cover_i_$T($T z) { return make_$T(z.im, -z.re); }

FUNCTION int cexponent_$T($T z) {
    // The power of two to divide by before squaring: 0 for ordinary sizes and special values.
    const $R size = fmax(fabs(z.re), fabs(z.im));
    if ((size > 1e-15$F && size < 1e15$F) || size == 0 || !IS_FINITE(size)) return 0;
    return ilogb(size);
}

FUNCTION $T cdiv_$T($T a, $T b) {
    if (b.re == 0 && b.im == 0) return make_$T(a.re / fabs(b.re), a.im / fabs(b.im));
    const int up = cexponent_$T(a), down = cexponent_$T(b);
    const int turn = fabs(b.re) < fabs(b.im);  // then both are divided by i
    $R p = turn ? a.im : a.re, q = turn ? -a.re : a.im;
    $R r = turn ? b.im : b.re, s = turn ? -b.re : b.im;
    if (up | down) {
        p = ldexp(p, -up);
        q = ldexp(q, -up);
        r = ldexp(r, -down);
        s = ldexp(s, -down);
    }
    const $R ratio = s / r, divisor = r + s * ratio;
    $R re = (p + q * ratio) / divisor, im = (q - p * ratio) / divisor;
    if (up | down) {
        re = ldexp(re, up - down);
        im = ldexp(im, up - down);
    }
    return make_$T(re, im);
}

FUNCTION $T csign_$T($T z) {
    if (z.re == 0 && z.im == 0) return make_$T(0, 0);
    if (IS_INF(z.re) && IS_FINITE(z.im)) return make_$T(copysign(1.0$F, z.re), 0);
    if (IS_INF(z.im) && IS_FINITE(z.re)) return make_$T(0, copysign(1.0$F, z.im));
    const $T scaled = cldexp_$T(z, -cexponent_$T(z));
    const $R size = hypot(scaled.re, scaled.im);
    return make_$T(scaled.re / size, scaled.im / size);
}

FUNCTION $T csqrt_$T($T z) {
    if (IS_INF(z.im)) return make_$T(INFINITY, z.im);
    if (z.re == 0 && z.im == 0) return make_$T(0, z.im);
    const int half_exponent = cexponent_$T(z) / 2;
    const $T scaled = cldexp_$T(z, -2 * half_exponent);
    const $R root = sqrt((fabs(scaled.re) + hypot(scaled.re, scaled.im)) / 2);
    const $R large = ldexp(root, half_exponent), small = fabs(z.im) / (2 * large);
    return z.re >= 0 ? make_$T(large, copysign(small, z.im)) : make_$T(small, copysign(large, z.im));
}

FUNCTION $T cpolar_$T($R logarithm, $R cosine, $R sine) {
    // exp(logarithm) * (cosine + i sine), where the exponential alone might overflow.
    if (!(logarithm > 80)) return cscale_$T(make_$T(cosine, sine), exp(logarithm));
    const $R part = exp(logarithm / 4);
    return make_$T(cosine * part * part * part * part, sine * part * part * part * part);
}

FUNCTION $T cexp_$T($T z) {
    if (z.im == 0) return make_$T(exp(z.re), z.im);
    if (IS_INF(z.re) && !IS_FINITE(z.im)) return z.re < 0 ? make_$T(0, 0) : make_$T(z.re, NAN);
    return cpolar_$T(z.re, cos(z.im), sin(z.im));
}

FUNCTION $T cexpm1_$T($T z) {
    if (z.re == 0 && z.im == 0) return make_$T(0, z.im);
    if (!(fabs(z.re) < 1 && IS_FINITE(z.im))) return csub_$T(cexp_$T(z), make_$T(1, 0));
    const $R sine = sin(z.im / 2);
    return make_$T(expm1(z.re) * cos(z.im) - 2 * sine * sine, exp(z.re) * sin(z.im));
}

FUNCTION $T clog_$T($T z) {
    const $R angle = atan2(z.im, z.re);
    const $R large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im));
    if (large > 0.5$F && large < 2 && angle == angle)
        return make_$T(log1p(fma(small, small, (large - 1) * (large + 1))) / 2, angle);
    const int exponent = cexponent_$T(z);
    const $T scaled = cldexp_$T(z, -exponent);
    return make_$T(log(hypot(scaled.re, scaled.im)) + exponent * 0.693147180559945309$F, angle);
}

FUNCTION $T clog1p_$T($T z) {
    if (!(fabs(z.re) < 0.5$F && fabs(z.im) < 0.5$F)) return clog_$T(make_$T(z.re + 1, z.im));
    return make_$T(log1p(z.re * (2 + z.re) + z.im * z.im) / 2, atan2(z.im, 1 + z.re));
}

FUNCTION $T clog2_$T($T z) { return cscale_$T(clog_$T(z), 1.44269504088896341$F); }

FUNCTION $T clog10_$T($T z) { return cscale_$T(clog_$T(z), 0.434294481903251828$F); }

FUNCTION $T cpow_$T($T a, $T b) {
    if (b.re == 0 && b.im == 0) return make_$T(1, 0);
    if (a.re == 0 && a.im == 0) return b.re > 0 ? make_$T(0, 0) : make_$T(NAN, NAN);
    if (b.im != 0 || b.re != rint(b.re) || fabs(b.re) >= 100) return cexp_$T(cmul_$T(b, clog_$T(a)));
    // Small whole exponents are products, which keep exact results exact.
    $T base = b.re < 0 ? cdiv_$T(make_$T(1, 0), a) : a;
    int exponent = (int)fabs(b.re);
    for (; !(exponent & 1); exponent >>= 1) base = cmul_$T(base, base);
    $T result = base;
    while (exponent >>= 1) {
        base = cmul_$T(base, base);
        if (exponent & 1) result = cmul_$T(result, base);
    }
    return result;
}

FUNCTION $T csinh_$T($T z) {
    if (z.im == 0) return make_$T(sinh(z.re), z.im);
    if (!IS_FINITE(z.im)) return make_$T(z.re == 0 || IS_INF(z.re) ? z.re : NAN, NAN);
    if (!(fabs(z.re) > 40)) return make_$T(sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im));
    return cpolar_$T(fabs(z.re), copysign(0.5$F, z.re) * cos(z.im), sin(z.im) / 2);
}

FUNCTION $T ccosh_$T($T z) {
    if (z.im == 0) return make_$T(cosh(z.re), copysign(0.0$F, z.re) * z.im);
    if (!IS_FINITE(z.im)) return make_$T(IS_INF(z.re) ? INFINITY : NAN, z.re == 0 ? 0 : NAN);
    if (!(fabs(z.re) > 40)) return make_$T(cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im));
    return cpolar_$T(fabs(z.re), cos(z.im) / 2, copysign(0.5$F, z.re) * sin(z.im));
}

FUNCTION $T ctanh_$T($T z) {
    if (IS_INF(z.re)) return make_$T(copysign(1.0$F, z.re), copysign(0.0$F, z.im));
    if (z.im == 0) return make_$T(tanh(z.re), z.im);
    if (!IS_FINITE(z.im)) return make_$T(z.re == 0 ? z.re : NAN, NAN);
    if (fabs(z.re) > 20)
        return make_$T(copysign(1.0$F, z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * fabs(z.re)));
    const $R tangent = tan(z.im), secant2 = 1 + tangent * tangent, s = sinh(z.re);
    const $R divisor = 1 + secant2 * s * s;
    return make_$T(secant2 * s * sqrt(1 + s * s) / divisor, tangent / divisor);
}

FUNCTION $T csin_$T($T z) { return cover_i_$T(csinh_$T(ctimes_i_$T(z))); }

FUNCTION $T ccos_$T($T z) { return ccosh_$T(ctimes_i_$T(z)); }

FUNCTION $T ctan_$T($T z) { return cover_i_$T(ctanh_$T(ctimes_i_$T(z))); }

FUNCTION $T cacos_$T($T z) {
    if (z.re == 0 && z.im != z.im) return make_$T(1.57079632679489662$F, z.im);
    if (!(fabs(z.re) < 1e9$F && fabs(z.im) < 1e9$F)) {
        const $T logarithm = clog_$T(z);
        return make_$T(fabs(logarithm.im), -copysign(logarithm.re + 0.693147180559945309$F, z.im));
    }
    // Kahan's form, which cancels nowhere.
    const $T down = csqrt_$T(make_$T(1 - z.re, -z.im)), up = csqrt_$T(make_$T(1 + z.re, z.im));
    const $R im = asinh(up.re * down.im - up.im * down.re);
    return make_$T(2 * atan2(down.re, up.re), -copysign(im, z.im));
}

FUNCTION $T cacosh_$T($T z) {
    const $T angle = cacos_$T(z);
    return make_$T(fabs(angle.im), z.im != z.im ? angle.re : copysign(angle.re, z.im));
}

FUNCTION $T casin_$T($T z) {
    if (z.re == 0 && z.im != z.im) return z;
    if (!(fabs(z.re) < 1e9$F && fabs(z.im) < 1e9$F)) {
        const $R size = clog_$T(z).re + 0.693147180559945309$F;
        return make_$T(atan2(z.re, fabs(z.im)), copysign(size, z.im));
    }
    const $T down = csqrt_$T(make_$T(1 - z.re, -z.im)), up = csqrt_$T(make_$T(1 + z.re, z.im));
    const $R im = asinh(down.re * up.im - down.im * up.re);
    return make_$T(atan2(z.re, down.re * up.re - down.im * up.im), copysign(im, z.im));
}

FUNCTION $T casinh_$T($T z) { return cover_i_$T(casin_$T(ctimes_i_$T(z))); }

FUNCTION $T catanh_$T($T z) {
    const $R x = fabs(z.re), y = fabs(z.im), quarter_turn = copysign(1.57079632679489662$F, z.im);
    if (IS_INF(x) || IS_INF(y)) return make_$T(copysign(0.0$F, z.re), y != y ? y : quarter_turn);
    if (x != x || y != y) return make_$T(x == 0 ? z.re : NAN, NAN);
    if (x > 1e9$F || y > 1e9$F) {
        const $T inverse = cdiv_$T(make_$T(1, 0), z);
        return make_$T(copysign(inverse.re, z.re), quarter_turn + inverse.im);
    }
    const $R re = x == 1 && y < 1e-9$F ? (0.693147180559945309$F - log(y)) / 2
                                       : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
    const $R im = x == 1 && y != 0 ? atan2(2.0$F, -y) : atan2(2 * y, (1 - x) * (1 + x) - y * y);
    return make_$T(copysign(re, z.re), copysign(im / 2, z.im));
}

FUNCTION $T catan_$T($T z) { return cover_i_$T(catanh_$T(ctimes_i_$T(z))); }
