// Pointwise ops and sums of complex numbers. The formulas run on one vector of real parts and one of imaginary parts.
#include "kernels/complex.h"

#include <complex>

#include "simd/special.h"

namespace pullback::ISA {
namespace complex {
namespace {

template <class T>
struct Parts {
    Vec<T> re, im;
};

// Without `is_complex` the operand is real.
template <class T, bool is_complex>
INLINE Parts<T> read(const char* data, Index step, Index count) {
    constexpr Index lanes = width<T>, item = sizeof(T);
    using V = Vec<T>;
    const auto* first = reinterpret_cast<const T*>(data);
    if (step == 0) return {splat<V>(first[0]), splat<V>(is_complex ? first[1] : 0)};
    if (!is_complex && step == item) return {load(first, count), V{}};
    if (is_complex && step == 2 * item) {
        const V low = load(first, std::min(lanes, 2 * count));
        const V high = 2 * count > lanes ? load(first + lanes, 2 * count - lanes) : V{};
        return {shuffle<Alternate<0>>(low, high), shuffle<Alternate<1>>(low, high)};
    }
    Parts<T> z{};
    for (Index lane = 0; lane < count; ++lane, first += step / item) {
        z.re[lane] = first[0];
        if (is_complex) z.im[lane] = first[1];
    }
    return z;
}

template <class T, bool is_complex>
INLINE void write(char* data, Index step, Index count, Parts<T> z) {
    constexpr Index lanes = width<T>, item = sizeof(T);
    auto* first = reinterpret_cast<T*>(data);
    if (!is_complex && step == item) return store(first, z.re, count);
    if (is_complex && step == 2 * item) {
        store(first, shuffle<Interleave<0>>(z.re, z.im), std::min(lanes, 2 * count));
        if (2 * count > lanes) store(first + lanes, shuffle<Interleave<1>>(z.re, z.im), 2 * count - lanes);
        return;
    }
    for (Index lane = 0; lane < count; ++lane, first += step / item) {
        first[0] = z.re[lane];
        if (is_complex) first[1] = z.im[lane];
    }
}

// Stores formula(a, b, the number of lanes in use).
template <class T, int arity, bool reads_complex = true, bool writes_complex = true, class Formula>
void map_block(const Block& block, Formula formula) {
    const auto out = block.operands[0], first = block.operands[1], second = block.operands[arity];
    for (Index row = 0; row < block.rows; ++row) {
        const auto place = [row](const Block::Operand& x, Index at) {
            return x.data + row * x.row_stride + at * x.step;
        };
        const auto vector = [&](Index at, Index count) INLINE_LAMBDA {
            const Parts<T> a = read<T, reads_complex>(place(first, at), first.step, count);
            const Parts<T> b = arity == 1 ? a : read<T, reads_complex>(place(second, at), second.step, count);
            write<T, writes_complex>(place(out, at), out.step, count, formula(a, b, count));
        };
        Index at = 0;
        for (; at + width<T> <= block.columns; at += width<T>) vector(at, width<T>);
        if (at < block.columns) vector(at, block.columns - at);
    }
}

template <class T>
INLINE Parts<T> times(Parts<T> a, Parts<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

#define FORMULA(...) \
    [](Parts<T> a, [[maybe_unused]] Parts<T> b, Index) INLINE_LAMBDA -> Parts<T> { return __VA_ARGS__; }

template <class T>
void apply_arithmetic(ComplexOp op, const Block& block) {
    switch (op) {
        case ComplexOp::add: return map_block<T, 2>(block, FORMULA({a.re + b.re, a.im + b.im}));
        case ComplexOp::sub: return map_block<T, 2>(block, FORMULA({a.re - b.re, a.im - b.im}));
        case ComplexOp::mul: return map_block<T, 2>(block, FORMULA(times(a, b)));
        case ComplexOp::neg: return map_block<T, 1>(block, FORMULA({-a.re, -a.im}));
        case ComplexOp::conj: return map_block<T, 1>(block, FORMULA({a.re, -a.im}));
        case ComplexOp::square: return map_block<T, 1>(block, FORMULA(times(a, a)));
        case ComplexOp::join: return map_block<T, 2, false>(block, FORMULA({a.re, b.re}));
        default: std::abort();
    }
}

#undef FORMULA

// The rest is for complex64 alone, whose rare cases can be worked out in double precision.

using V = Vec<float>;
using Z = Parts<float>;
using Scalar = std::complex<double>;
constexpr Index lanes = width<float>;

// What a formula gives, and the lanes in which that does not hold.
struct Attempt {
    Z value;
    Ints<V> is_rare{};
};

using Careful = Scalar (*)(Scalar, Scalar);

__attribute__((noinline)) Z patched(Attempt attempt, Index count, Z a, Z b, Careful careful) {
    for (Index lane = 0; lane < count; ++lane) {
        if (!attempt.is_rare[lane]) continue;
        const Scalar value = careful({a.re[lane], a.im[lane]}, {b.re[lane], b.im[lane]});
        attempt.value.re[lane] = float(value.real()), attempt.value.im[lane] = float(value.imag());
    }
    return attempt.value;
}

// `careful` takes the rare lanes, in double precision.
template <int arity, bool writes_complex = true, class Formula>
void each(const Block& block, Formula formula, Careful careful = nullptr) {
    map_block<float, arity, true, writes_complex>(block, [=](Z a, Z b, Index count) INLINE_LAMBDA {
        const Attempt attempt = formula(a, b);
        return careful && any(attempt.is_rare) ? patched(attempt, count, a, b, careful) : attempt.value;
    });
}

INLINE V squared_size(Z z) { return multiply_add(z.re, z.re, z.im * z.im); }
INLINE Ints<V> is_zero(Z z) { return (z.re == 0) & (z.im == 0); }

// Whether products of two such numbers could overflow or vanish. That includes zero and NaN.
INLINE Ints<V> is_extreme(Z z) {
    const V size = abs(z.re) + abs(z.im);
    return ~((size > 0x1p-50f) & (size < 0x1p50f));
}

INLINE Attempt quotient(Z a, Z b) {
    const Z top = times(a, {b.re, -b.im});
    const V bottom = squared_size(b);
    return {{top.re / bottom, top.im / bottom}, is_extreme(b) | (is_extreme(a) & ~is_zero(a))};
}

INLINE Attempt exponential(Z z, Z) {
    const V size = exp(z.re);
    return {{size * cos(z.im), size * sin(z.im)}, ~((abs(z.re) < 80) & (abs(z.im) < infinity<float>))};
}

// The larger part comes from a sum, and the other from a quotient, so nothing cancels.
INLINE Attempt root(Z z, Z) {
    const V large = sqrt((sqrt(squared_size(z)) + abs(z.re)) * 0.5f), small = abs(z.im) / (2 * large);
    return {{z.re < 0 ? small : large, with_sign_of(z.re < 0 ? large : small, z.im)}, is_extreme(z)};
}

// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), whose divisor is a sum of squares even near a pole.
INLINE Attempt hyperbolic_tangent(Z z, Z) {
    const V excess = expm1(abs(z.re)), sinh = 0.5f * (excess + excess / (excess + 1)), cosine = cos(z.im);
    const V divisor = multiply_add(sinh, sinh, cosine * cosine);
    return {{with_sign_of(sinh * sqrt(1 + sinh * sinh) / divisor, z.re), sin(z.im) * cosine / divisor},
            ~((abs(z.re) < 20) & (abs(z.im) < infinity<float>))};
}

// sinh z = sinh x cos y + i cosh x sin y. For cosh z, the hyperbolic factors change places.
template <bool is_sine>
INLINE Attempt hyperbolic(Z z) {
    const V odd = sinh(z.re), even = cosh(z.re);
    return {{(is_sine ? odd : even) * cos(z.im), (is_sine ? even : odd) * sin(z.im)},
            ~((abs(z.re) < 80) & (abs(z.im) < infinity<float>))};
}

// sin z = -i sinh(i z), and cos z = cosh(i z).
template <bool is_sine>
INLINE Attempt circular(Z z) {
    const Attempt turned = hyperbolic<is_sine>({-z.im, z.re});
    return {is_sine ? Z{turned.value.im, -turned.value.re} : turned.value, turned.is_rare};
}

INLINE Attempt direction(Z z, Z) {
    const V size = is_zero(z) ? splat<V>(1) : sqrt(squared_size(z));
    return {{z.re / size, z.im / size}, is_extreme(z) & ~is_zero(z)};
}

INLINE Attempt size_of(Z z, Z) { return {{sqrt(squared_size(z)), V{}}, is_extreme(z) & ~is_zero(z)}; }

// Near the unit circle, |z|^2 - 1 needs more digits than a float has.
INLINE Attempt logarithm(Z z, Z) {
    const V squares = squared_size(z);
    return {{0.5f * log(squares), atan2(z.im, z.re)}, is_extreme(z) | (abs(squares - 1) < 0x1p-3f)};
}

// The squares of floats are exact in double precision.
Scalar careful_logarithm(Scalar z, Scalar) {
    const double a = std::abs(z.real()), b = std::abs(z.imag()), high = std::max(a, b), low = std::min(a, b);
    if (!(a + b > 0.5 && a + b < 2)) return std::log(z);
    return {std::log1p((high * high - 1) + low * low) / 2, std::arg(z)};
}

#define FORMULA(...) [](Z a, [[maybe_unused]] Z b) INLINE_LAMBDA -> Attempt { return __VA_ARGS__; }
#define CAREFULLY(...) [](Scalar a, [[maybe_unused]] Scalar b) -> Scalar { return __VA_ARGS__; }

void apply(ComplexOp op, const Block& block) {
    switch (op) {
        case ComplexOp::div: return each<2>(block, FORMULA(quotient(a, b)), CAREFULLY(a / b));
        case ComplexOp::exp: return each<1>(block, FORMULA(exponential(a, b)), CAREFULLY(std::exp(a)));
        case ComplexOp::log: return each<1>(block, FORMULA(logarithm(a, b)), careful_logarithm);
        case ComplexOp::sqrt: return each<1>(block, FORMULA(root(a, b)), CAREFULLY(std::sqrt(a)));
        case ComplexOp::sin: return each<1>(block, FORMULA(circular<true>(a)), CAREFULLY(std::sin(a)));
        case ComplexOp::cos: return each<1>(block, FORMULA(circular<false>(a)), CAREFULLY(std::cos(a)));
        case ComplexOp::sinh: return each<1>(block, FORMULA(hyperbolic<true>(a)), CAREFULLY(std::sinh(a)));
        case ComplexOp::cosh: return each<1>(block, FORMULA(hyperbolic<false>(a)), CAREFULLY(std::cosh(a)));
        case ComplexOp::tanh: return each<1>(block, FORMULA(hyperbolic_tangent(a, b)), CAREFULLY(std::tanh(a)));
        case ComplexOp::phase_factor: return each<1>(block, FORMULA(direction(a, b)), CAREFULLY(a / std::abs(a)));
        case ComplexOp::modulus: return each<1, false>(block, FORMULA(size_of(a, b)), CAREFULLY(std::abs(a)));
        case ComplexOp::argument: return each<1, false>(block, FORMULA({{atan2(a.im, a.re), V{}}}));
        default: return apply_arithmetic<float>(op, block);
    }
}

#undef FORMULA
#undef CAREFULLY

// The sum of every other lane, from lane `first` on.
template <int first>
INLINE double sum_of_part(V x) {
    return sum_lanes(shuffle<Alternate<first>>(x, V{}))[0];
}

// Short runs are summed in floats, with real parts in the even lanes, and their totals in doubles.
constexpr Index run = 32 * lanes;

void add_up(const ComplexTotal& p) {
    p.total[0] = p.total[1] = 0;
    for (Index begin = 0; begin < 2 * p.count; begin += run) {
        V sum{};
        for_each_vector<float>(begin, std::min(begin + run, 2 * p.count),
                               [&](Index at, auto count) { sum += load(p.x + at, count); });
        p.total[0] += sum_of_part<0>(sum), p.total[1] += sum_of_part<1>(sum);
    }
}

// For x = a + ib and y = c + id, `straight` sums ac and bd, and `crossed` sums ad and bc.
void add_up(const ComplexDot& p) {
    const double sign = p.conjugates ? -1 : 1;
    p.total[0] = p.total[1] = 0;
    for (Index begin = 0; begin < 2 * p.count; begin += run) {
        V straight{}, crossed{};
        for_each_vector<float>(begin, std::min(begin + run, 2 * p.count), [&](Index at, auto count) {
            const V x = load(p.x + at, count), y = load(p.y + at, count);
            straight = multiply_add(x, y, straight), crossed = multiply_add(x, shuffle<Partner<1>>(y, y), crossed);
        });
        p.total[0] += sum_of_part<0>(straight) - sign * sum_of_part<1>(straight);
        p.total[1] += sum_of_part<0>(crossed) + sign * sum_of_part<1>(crossed);
    }
}

}  // namespace
}  // namespace complex

namespace {
void run(const ComplexBlock<float>& p) { complex::apply(p.op, p.block); }
void run(const ComplexBlock<double>& p) { complex::apply_arithmetic<double>(p.op, p.block); }
void run(const ComplexTotal& p) { complex::add_up(p); }
void run(const ComplexDot& p) { complex::add_up(p); }
}  // namespace

EXPORT_KERNEL(ComplexBlock)
EXPORT_PROBLEM(ComplexTotal)
EXPORT_PROBLEM(ComplexDot)

}  // namespace pullback::ISA
