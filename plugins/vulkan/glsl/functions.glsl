// C's functions of floats. GLSL lacks some, has none of them for f64, and allows the others errors
// of up to 2^-11. Each is written once, in real.glsl, for a type T.

u64 high_product(u64 a, u64 b) {
  const u64 low = 0xfffffffful;
  const u64 middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & low) * (b >> 32) + (middle & low) >> 32);
}

// The tables of each type are Chebyshev fits, highest power first, and the bits of 2 / pi after 64
// zeros. ERFC is `(1 + 2 x) exp(x^2) erfc(x)` in `(x - 4) / (x + 4)`. LGAMMA is `lgamma(2 + z) / z`
// in z, from -1/2 to 1/2.

#define T float
#define Word u32
#define WORD_OF WORD_OF_F32
#define OF_WORD F32_OF_WORD
#define FRACTION_BITS 23
#define BIAS 127
#define PER_TYPE(f32_value, f64_value) f32_value
const float ERFC_32[] = {-0.000246280404, -0.000365908313, 0.00507629079, -0.0166173463,
    0.037146499, -0.0661178638, 0.0937375279, -0.101088255, 0.0680966615, 0.0153838429,
    -0.139621111, 1.23299506};
const float LGAMMA_32[] = {-0.000250562021, 0.00057025125, -0.00118748481, 0.00287886868,
    -0.00738592088, 0.0205816254, -0.0673522941, 0.322467018, 0.422784335};
const uint TURN_32[] = {0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
    0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au};
#include <real.glsl>

#if USES_F64
#undef T
#undef Word
#undef WORD_OF
#undef OF_WORD
#undef FRACTION_BITS
#undef BIAS
#undef PER_TYPE
#define T double
#define Word u64
#define WORD_OF WORD_OF_F64
#define OF_WORD F64_OF_WORD
#define FRACTION_BITS 52
#define BIAS 1023
#define PER_TYPE(f32_value, f64_value) f64_value
const double ERFC_64[] = {-1.4311318470928162e-10LF, -2.6557266163125751e-10LF,
    1.8256951189539071e-09LF, 3.1672611119361695e-09LF, -1.4806988146925795e-08LF,
    -2.0554531369859299e-08LF, 1.1025271999000152e-07LF, 7.7460686356819796e-08LF,
    -8.2507833868124502e-07LF, 2.9198219084548256e-07LF, 5.7093141135324919e-06LF,
    -1.1221292615314274e-05LF, -2.4398994455762101e-05LF, 0.00015062149237837335LF,
    -0.00019925676026410458LF, -0.00075777326203091497LF, 0.0050319699895242515LF,
    -0.016197734059683291LF, 0.03716751553632399LF, -0.066330365812199046LF, 0.093732834998410494LF,
    -0.1010390660362999LF, 0.0680970542546913LF, 0.015379652102619591LF, -0.1396211168405625LF,
    1.2329951186255526LF};
const double LGAMMA_64[] = {-1.3219945666117874e-07LF, 2.7874080521135899e-07LF,
    -4.3252393445604814e-07LF, 9.2005278949681006e-07LF, -2.0439048107029907e-06LF,
    4.3847044045983602e-06LF, -9.4387150992115318e-06LF, 2.0505590755833454e-05LF,
    -4.4926313379155697e-05LF, 9.9457673558194984e-05LF, -0.00022315475400520507LF,
    0.00050966951541154583LF, -0.0011927539118428156LF, 0.0028905103310342671LF,
    -0.0073855510286719986LF, 0.02058080842778038LF, -0.067352301053198102LF, 0.32246703342411326LF,
    0.42278433509846713LF};
const uint TURN_64[] = {0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
    0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u,
    0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u,
    0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu,
    0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u,
    0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu,
    0xf0cfbc20u};
#include <real.glsl>
#endif

#undef T
#undef Word

#define isfinite(real) (!isnan(real) && !isinf(real))
#define fabs abs
#define rsqrt(real) (1 / sqrt(real))
#define trunc c_trunc
#define floor c_floor
#define ceil c_ceil
#define exp c_exp
#define exp2 c_exp2
#define log c_log
#define log2 c_log2
#define pow c_pow
#define sin c_sin
#define cos c_cos
#define tan c_tan
#define asin c_asin
#define acos c_acos
#define atan c_atan
#define sinh c_sinh
#define cosh c_cosh
#define tanh c_tanh
#define asinh c_asinh
#define acosh c_acosh
#define atanh c_atanh
