// The part of CUDA C++ that NVRTC provides without an include, for a host compiler.
#include "_launch.h"

#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
#define __global__ inline  // so that only the requested kernel is compiled
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// Shared variables are the library's only uninitialised statics, so the scheduler poisons its whole .bss.
#define __shared__ static

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
constexpr int warpSize = 32;

#define STAND_IN_VECTORS(name, T)                                                        \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                     \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };          \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                             \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(float, float)
STAND_IN_VECTORS(double, double)
STAND_IN_VECTORS(uchar, unsigned char)
STAND_IN_VECTORS(ushort, unsigned short)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(uint, unsigned)
STAND_IN_VECTORS(longlong, long long)
STAND_IN_VECTORS(ulonglong, unsigned long long)

namespace stand_in {
template <class To, class From>
inline To bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class T>
inline T shuffle(unsigned mask, T value, int source) {
  static_assert(!__is_class(T) && sizeof(T) <= 8, "only numbers can be shuffled");
  return bits<T>(stand_in_wait_for_warp(mask, bits<unsigned long long>(value))->values[source]);
}
}  // namespace stand_in

// Barriers and warp operations

#define __syncthreads() ((void)stand_in_wait_for_block(__LINE__, false))
#define __syncthreads_count(predicate) stand_in_wait_for_block(__LINE__, predicate)
#define __syncthreads_or(predicate) int(stand_in_wait_for_block(__LINE__, predicate) != 0)
#define __syncthreads_and(predicate) int(stand_in_wait_for_block(__LINE__, !(predicate)) == 0)
#define __trap() stand_in_fail("trap", __LINE__)
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __syncwarp(unsigned mask = ~0u) { stand_in_wait_for_warp(mask, 0); }

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return stand_in::shuffle(mask, value, (stand_in::lane() & -width) + (source & (width - 1)));
}
template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = stand_in::lane();
  return stand_in::shuffle(mask, value, lane % width + int(delta % 32) < width ? lane + delta % 32 : lane);
}
template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = stand_in::lane();
  return stand_in::shuffle(mask, value, lane % width >= int(delta % 32) ? lane - delta % 32 : lane);
}
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = stand_in::lane(), source = lane ^ (flip & 31);
  return stand_in::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const StandInMeeting* meeting = stand_in_wait_for_warp(mask, predicate != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; lane++) ballot |= unsigned(meeting->values[lane] & 1) << lane;
  return ballot & meeting->lanes;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

// Atomics, for exactly the types that CUDA has them for

#define STAND_IN_ATOMIC(name, T, result) \
  inline T name(T* address, T value) {   \
    const T old = *address;              \
    *address = result;                   \
    return old;                          \
  }
#define STAND_IN_CAS(T)                               \
  inline T atomicCAS(T* address, T expected, T value) { \
    const T old = *address;                           \
    if (old == expected) *address = value;            \
    return old;                                       \
  }
#define STAND_IN_ORDERED_ATOMICS(T)                        \
  STAND_IN_ATOMIC(atomicMax, T, old > value ? old : value) \
  STAND_IN_ATOMIC(atomicMin, T, old < value ? old : value) \
  STAND_IN_ATOMIC(atomicAnd, T, old & value)               \
  STAND_IN_ATOMIC(atomicOr, T, old | value)                \
  STAND_IN_ATOMIC(atomicXor, T, old ^ value)
#define STAND_IN_INTEGER_ATOMICS(T)          \
  STAND_IN_ORDERED_ATOMICS(T)                \
  STAND_IN_ATOMIC(atomicAdd, T, old + value) \
  STAND_IN_ATOMIC(atomicExch, T, value)      \
  STAND_IN_CAS(T)
STAND_IN_INTEGER_ATOMICS(int)
STAND_IN_INTEGER_ATOMICS(unsigned)
STAND_IN_INTEGER_ATOMICS(unsigned long long)
STAND_IN_ORDERED_ATOMICS(long long)
STAND_IN_CAS(unsigned short)
STAND_IN_ATOMIC(atomicSub, int, old - value)
STAND_IN_ATOMIC(atomicSub, unsigned, old - value)
STAND_IN_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
STAND_IN_ATOMIC(atomicAdd, float, old + value)
STAND_IN_ATOMIC(atomicAdd, double, old + value)
STAND_IN_ATOMIC(atomicExch, float, value)

// Bits and integers

inline unsigned __float_as_uint(float x) { return stand_in::bits<unsigned>(x); }
inline int __float_as_int(float x) { return stand_in::bits<int>(x); }
inline float __uint_as_float(unsigned x) { return stand_in::bits<float>(x); }
inline float __int_as_float(int x) { return stand_in::bits<float>(x); }
inline long long __double_as_longlong(double x) { return stand_in::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return stand_in::bits<double>(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) << shift % 32 >> 32;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
template <class T>
inline T __ldg(const T* address) { return *address; }
inline void* memcpy(void* to, const void* from, size_t size) { return __builtin_memcpy(to, from, size); }

#define STAND_IN_EXTREMES(T)                      \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }
STAND_IN_EXTREMES(int)
STAND_IN_EXTREMES(unsigned)
STAND_IN_EXTREMES(long)
STAND_IN_EXTREMES(unsigned long)
STAND_IN_EXTREMES(long long)
STAND_IN_EXTREMES(unsigned long long)
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }

// Mathematics: name(double), name(float) and namef(float)

#define STAND_IN_UNARY(name)                                      \
  inline double name(double x) { return __builtin_##name(x); }    \
  inline float name(float x) { return __builtin_##name##f(x); }   \
  inline float name##f(float x) { return __builtin_##name##f(x); }
#define STAND_IN_BINARY(name, Double, Float)                                   \
  inline double name(double x, Double y) { return __builtin_##name(x, y); }    \
  inline float name(float x, Float y) { return __builtin_##name##f(x, y); }    \
  inline float name##f(float x, Float y) { return __builtin_##name##f(x, y); }
#define STAND_IN_FORMULA(name, formula)                  \
  inline double name(double x) { return formula; }       \
  inline float name(float x) { return name(double(x)); } \
  inline float name##f(float x) { return name(x); }
STAND_IN_UNARY(acos) STAND_IN_UNARY(acosh) STAND_IN_UNARY(asin) STAND_IN_UNARY(asinh) STAND_IN_UNARY(atan)
STAND_IN_UNARY(atanh) STAND_IN_UNARY(cbrt) STAND_IN_UNARY(ceil) STAND_IN_UNARY(cos) STAND_IN_UNARY(cosh)
STAND_IN_UNARY(erf) STAND_IN_UNARY(erfc) STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(expm1)
STAND_IN_UNARY(fabs) STAND_IN_UNARY(floor) STAND_IN_UNARY(lgamma) STAND_IN_UNARY(log) STAND_IN_UNARY(log10)
STAND_IN_UNARY(log1p) STAND_IN_UNARY(log2) STAND_IN_UNARY(nearbyint) STAND_IN_UNARY(rint) STAND_IN_UNARY(round)
STAND_IN_UNARY(sin) STAND_IN_UNARY(sinh) STAND_IN_UNARY(sqrt) STAND_IN_UNARY(tan) STAND_IN_UNARY(tanh)
STAND_IN_UNARY(tgamma) STAND_IN_UNARY(trunc)
STAND_IN_BINARY(atan2, double, float) STAND_IN_BINARY(copysign, double, float) STAND_IN_BINARY(fmax, double, float)
STAND_IN_BINARY(fmin, double, float) STAND_IN_BINARY(fmod, double, float) STAND_IN_BINARY(hypot, double, float)
STAND_IN_BINARY(nextafter, double, float) STAND_IN_BINARY(pow, double, float) STAND_IN_BINARY(ldexp, int, int)
STAND_IN_BINARY(remainder, double, float)
STAND_IN_FORMULA(rsqrt, 1 / sqrt(x))
STAND_IN_FORMULA(normcdf, erfc(-x * 0.70710678118654752440) / 2)
STAND_IN_FORMULA(sinpi, sin(fmod(x, 2.0) * 3.14159265358979323846))
STAND_IN_FORMULA(cospi, cos(fmod(x, 2.0) * 3.14159265358979323846))

#define STAND_IN_FLOAT(T, suffix)                                            \
  inline T abs(T x) { return fabs(x); }                                      \
  inline T min(T a, T b) { return fmin(a, b); }                              \
  inline T max(T a, T b) { return fmax(a, b); }                              \
  inline T fma(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); }     \
  inline bool isnan(T x) { return __builtin_isnan(x); }                      \
  inline bool isinf(T x) { return __builtin_isinf(x); }                      \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }                \
  inline bool signbit(T x) { return __builtin_signbit(x); }
STAND_IN_FLOAT(float, f)
STAND_IN_FLOAT(double, )
inline float fmaf(float a, float b, float c) { return fma(a, b, c); }
inline float __expf(float x) { return exp2f(x * 1.44269504f); }
inline float __logf(float x) { return log2f(x) * 0.693147181f; }
inline float __fdividef(float a, float b) { return a * (1 / b); }

// These are never fused into a multiply-add.
#define STAND_IN_ROUNDED(name, T, op) \
  inline T name(T a, T b) {           \
    volatile T left = a, right = b, result = left op right; \
    return result;                    \
  }
STAND_IN_ROUNDED(__fadd_rn, float, +) STAND_IN_ROUNDED(__fsub_rn, float, -) STAND_IN_ROUNDED(__fmul_rn, float, *)
STAND_IN_ROUNDED(__dadd_rn, double, +) STAND_IN_ROUNDED(__dsub_rn, double, -) STAND_IN_ROUNDED(__dmul_rn, double, *)
STAND_IN_ROUNDED(__fdiv_rn, float, /) STAND_IN_ROUNDED(__ddiv_rn, double, /)

// The entry points of a compiled kernel

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace stand_in {
// What a parameter takes: a pointer, a float, an integer or a struct.
template <class T> constexpr char kind = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T> constexpr char kind<T*> = 'p';
template <> constexpr char kind<float> = 'f';
template <> constexpr char kind<double> = 'f';

template <class... Parameters>
inline const long* describe(void (*)(Parameters...)) {
  static const long table[] = {sizeof...(Parameters), sizeof(Parameters)..., kind<Parameters>...};
  return table;
}

template <auto kernel, class... Done>
inline void call(void (*)(), void**, Done&... done) { kernel(done...); }

template <auto kernel, class Next, class... Rest, class... Done>
inline void call(void (*)(Next, Rest...), void** values, Done&... done) {
  alignas(Next) char next[sizeof(Next)];
  __builtin_memcpy(next, *values, sizeof next);
  call<kernel>(static_cast<void (*)(Rest...)>(nullptr), values + 1, done..., *reinterpret_cast<Next*>(next));
}
}  // namespace stand_in

#define STAND_IN_EXPORT(...)                                                                                \
  STAND_IN_API void stand_in_entry(void** values) { stand_in::call<&__VA_ARGS__>(&__VA_ARGS__, values); }   \
  STAND_IN_API const long* stand_in_parameters() { return stand_in::describe(&__VA_ARGS__); }               \
  STAND_IN_API char* stand_in_shared(int end) { return end ? _end : __bss_start; }
