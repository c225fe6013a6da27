/* The part of <math.h> that links under the bundled Clang, for users' kernels. */
#ifndef MCUPROF_MATH_H
#define MCUPROF_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isfinite(x) __builtin_isfinite(x)
#define isinf(x) __builtin_isinf(x)
#define isnan(x) __builtin_isnan(x)

float ceilf(float), floorf(float), roundf(float), truncf(float), fabsf(float), sqrtf(float);
float expf(float), exp2f(float), logf(float), log2f(float), log10f(float);
float sinf(float), cosf(float), tanf(float);
float fmaxf(float, float), fminf(float, float), fmodf(float, float);

double ceil(double), floor(double), round(double), trunc(double), fabs(double), sqrt(double);
double exp(double), exp2(double), log(double), log2(double), log10(double);
double sin(double), cos(double), tan(double);
double fmax(double, double), fmin(double, double), fmod(double, double);

#endif
