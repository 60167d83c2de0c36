// Scans along an axis. Sums and products are accumulated in double precision.
#include <cmath>
#include <complex>
#include <functional>
#include <limits>

#include "binding/planner.h"

namespace pullback {
namespace {

// Calls step(state, offset, position) on the elements of each line in turn, with a state that begins as `start`. A step
// waits for the one before it, so several lines go together.
template <class State, class Step>
void scan_lines(AxisSplit shape, bool backwards, double cycles, State start, const Step step) {
    constexpr Index together = 4, strip = 256;
    const Index length = shape.length, inner = shape.inner, first = backwards ? length - 1 : 0,
                move = backwards ? -1 : 1;
    const int threads = threads_for(cycles * double(shape.size()));
    if (inner == 1) {
        return parallel_ranges(shape.outer, threads, together, [=](Index line, Index end, int) {
            for (; line + together <= end; line += together) {
                State states[together] = {start, start, start, start};
                for (Index done = 0, i = first; done < length; ++done, i += move) {
                    UNROLLED_FOR (Index j = 0; j < together; ++j) step(states[j], (line + j) * length + i, i);
                }
            }
            for (; line < end; ++line) {
                State state = start;
                for (Index done = 0, i = first; done < length; ++done, i += move) step(state, line * length + i, i);
            }
        });
    }
    const Index strips = ceil_div(inner, strip);
    parallel_ranges(shape.outer * strips, threads, 1, [=](Index begin, Index end, int) {
        for (Index task = begin; task < end; ++task) {
            const Index column = task % strips * strip, columns = std::min(strip, inner - column);
            State states[strip];
            std::fill_n(states, columns, start);
            for (Index done = 0, i = first; done < length; ++done, i += move) {
                const Index row = (task / strips * length + i) * inner + column;
                for (Index j = 0; j < columns; ++j) step(states[j], row + j, i);
            }
        }
    });
}

AxisSplit scanned_shape(const Planner& planner, const Operand& x, int position) {
    const Index axis = planner.integer(position);
    require(0 <= axis && axis < x.ndim);
    return x.split_at(int(axis));
}

// Integers wrap around.
template <class T, bool Multiplies>
PyObject* accumulate(Planner& planner) {
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    planner.expect(3);
    const Operand x = planner.contiguous<T>(0);
    const auto run = [](AxisSplit shape, bool backwards, const T* x, T* out) {
        scan_lines(shape, backwards, 2, Multiplies ? Total(1) : Total(-0.0), [=](Total& total, Index at, Index) {
            out[at] = T(total = Multiplies ? total * x[at] : total + x[at]);
        });
    };
    return planner.run(x.elements(), run, scanned_shape(planner, x, 1), planner.flag(2), x, planner.output_like(x));
}

PyObject* complex_cumsum(Planner& planner) {
    using Item = std::complex<float>;
    using Total = std::complex<double>;
    planner.expect(3);
    const Operand x = planner.array(0);
    if (x.type != NPY_COMPLEX64 || !x.elements()) return decline();
    const auto run = [](AxisSplit shape, bool backwards, const Item* x, Item* out) {
        scan_lines(shape, backwards, 3, Total(-0.0, -0.0),
                   [=](Total& total, Index at, Index) { out[at] = Item(total += Total(x[at])); });
    };
    return planner.run(x.elements(), run, scanned_shape(planner, x, 1), planner.flag(2), planner.contiguous(x),
                       planner.output_like(x));
}

// y[i] = terms[i] + factors[i] y[i - 1], or backwards y[i] = terms[i] + factors[i + 1] y[i + 1].
template <class T, bool Backwards>
PyObject* recurrence(Planner& planner) {
    planner.expect(3);
    const Operand terms = planner.contiguous<T>(0), factors = planner.contiguous<T>(1, terms.shape());
    const auto run = [](AxisSplit shape, const T* terms, const T* factors, T* y) {
        scan_lines(shape, Backwards, 3, -0.0, [=](double& carried, Index at, Index i) {
            y[at] = T(carried = terms[at] + (Backwards || i == 0 ? carried : carried * factors[at]));
            if (Backwards) carried *= factors[at];
        });
    };
    return planner.run(terms.elements(), run, scanned_shape(planner, terms, 2), terms, factors,
                       planner.output_like(terms));
}

// The last of equal extremes counts, and a NaN wins over any number.
template <class T, bool Largest>
PyObject* running_extreme(Planner& planner) {
    planner.expect(2);
    const Operand x = planner.contiguous<T>(0), values = planner.output_like(x);
    const auto run = [](AxisSplit shape, const T* x, T* values, int64_t* indices) {
        struct Record {
            T value;
            Index place;
        };
        using Limits = std::numeric_limits<T>;
        constexpr T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
        constexpr T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        scan_lines(shape, false, 3, Record{Largest ? lowest : highest, 0}, [=](Record& record, Index at, Index i) {
            if ((Largest ? x[at] >= record.value : x[at] <= record.value) || x[at] != x[at]) record = {x[at], i};
            values[at] = record.value, indices[at] = record.place;
        });
    };
    return planner.run(x.elements(), run, scanned_shape(planner, x, 1), x, values,
                       planner.output(NPY_INT64, x.shape()));
}

// The sum so far is exp(peak) (1 + excess).
template <class T>
PyObject* logcumsumexp(Planner& planner) {
    planner.expect(2);
    const Operand x = planner.contiguous<T>(0);
    const auto run = [](AxisSplit shape, const T* x, T* out) {
        struct Sum {
            double peak, excess;
        };
        scan_lines(shape, false, 40, Sum{-HUGE_VAL, 0}, [=](Sum& sum, Index at, Index) {
            const double term = x[at], ratio = term == sum.peak ? 1 : std::exp(-std::fabs(term - sum.peak));
            sum = term > sum.peak ? Sum{term, (1 + sum.excess) * ratio} : Sum{sum.peak, sum.excess + ratio};
            out[at] = T(sum.peak + (sum.excess < 1 ? std::log1p(sum.excess) : std::log(1 + sum.excess)));
        });
    };
    return planner.run(8 * double(x.elements()), run, scanned_shape(planner, x, 1), x, planner.output_like(x));
}

template <Binding Single, Binding Double, Binding Long>
PyObject* by_scanned_dtype(Planner& planner) {
    return plain_type_of(planner[0]) == NPY_INT64 ? Long(planner) : by_dtype<Single, Double>(planner);
}

#define BIND_SCAN(name, binding, variant) \
    BIND_AS(name, by_scanned_dtype<binding<float, variant>, binding<double, variant>, binding<int64_t, variant>>)

BIND_SCAN(cumsum, accumulate, false);
BIND_SCAN(cumprod, accumulate, true);
BIND_SCAN(cummax, running_extreme, true);
BIND_SCAN(cummin, running_extreme, false);
BIND_VARIANT(recurrence, recurrence, false);
BIND_VARIANT(reverse_recurrence, recurrence, true);
BIND_FLOATING(logcumsumexp);
const ComplexRegistration complex_cumsum_registration("cumsum", complex_cumsum);

}  // namespace
}  // namespace pullback
