// Running sums and products along an axis, from either end, accumulated in double precision.
#include <functional>

#include "binding/call.h"

namespace pullback {
namespace {

template <class T, class Combine>
PyObject* scan(const Call& call, Combine combine, double neutral) {
    call.expect(3);
    const Array x = call.contiguous<T>(0);
    const Index axis = call.integer(1);
    require(0 <= axis && axis < x.ndim());
    const Index outer = x.elements(0, int(axis)), length = x.size(int(axis));
    const Index inner = x.elements(int(axis) + 1, x.ndim());
    const bool backwards = call.flag(2);
    const Index start = backwards ? (length - 1) * inner : 0, step = backwards ? -inner : inner;
    Array result = x.like(x.type());
    const T* source = x.data<T>();
    T* target = result.data<T>();
    const int threads = threads_for(2 * double(x.elements()));
    const Workspace<double> totals(inner, threads);
    without_gil(double(x.elements()), [&] {
        parallel_ranges(outer, threads, 1, [&](Index begin, Index end, int slot) {
            for (Index block = begin; block < end; ++block) {
                Index at = block * length * inner + start;
                if (inner == 1) {
                    double total = neutral;
                    for (Index i = 0; i < length; ++i, at += step) target[at] = T(total = combine(total, source[at]));
                    continue;
                }
                double* total = totals.get(slot);
                std::fill_n(total, inner, neutral);
                for (Index i = 0; i < length; ++i, at += step) {
                    for (Index j = 0; j < inner; ++j) target[at + j] = T(total[j] = combine(total[j], source[at + j]));
                }
            }
        });
    });
    return result.release();
}

template <class T>
PyObject* cumsum(const Call& call) {
    return scan<T>(call, std::plus<double>(), -0.0);
}

template <class T>
PyObject* cumprod(const Call& call) {
    return scan<T>(call, std::multiplies<double>(), 1);
}

BIND_FLOATING(cumsum);
BIND_FLOATING(cumprod);

}  // namespace
}  // namespace pullback
