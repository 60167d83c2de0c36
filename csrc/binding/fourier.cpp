// Fourier transforms. _kernels/fourier.py describes the three kernels.
#include "kernels/fourier.h"

#include "binding/planner.h"

namespace pullback {
namespace fourier {
namespace {

template <class T>
FourierPass pass_along(Index axis, const Layout& in, const Layout& out, bool is_inverse, double scale = 1,
                       double outer_scale = 1) {
    const auto axis_at = [&](Index dim) {
        constexpr Index item = sizeof(T);
        return FourierAxis{in.dims[dim], in.byte_strides[dim] / item, out.byte_strides[dim] / item};
    };
    std::vector<FourierAxis> others;
    for (int dim = 0; dim < in.ndim; ++dim) {
        const FourierAxis next = axis_at(dim);
        if (dim == axis || next.size == 1) continue;
        if (!others.empty() && others.back().in == next.size * next.in && others.back().out == next.size * next.out) {
            others.back() = {others.back().size * next.size, next.in, next.out};
        } else {
            others.push_back(next);
        }
    }
    if (others.empty()) others.push_back({1, 0, 0});
    const Index length = in.dims[axis], out_length = out.dims[axis];
    return {std::max(length, out_length),
            out_length,
            in.type == complex_type_of<T>,
            out.type == complex_type_of<T>,
            is_inverse,
            scale,
            outer_scale,
            axis_at(axis),
            std::move(others),
            in.elements() / length};
}

Sizes read_axes(Planner& planner, const Operand& x) {
    const Sizes axes = planner.shape(1);
    require(axes.size() > 0 && x.elements() > 0);
    for (int i = 0; i < axes.size(); ++i)
        require(axes[i] < x.ndim && std::count(axes.data(), axes.data() + i, axes[i]) == 0);
    return axes;
}

template <class T>
PyObject* solve(Planner& planner, const std::vector<FourierPass>& passes, const Sizes& axes, const Operand& x,
                const Operand& middle, const Operand& out) {
    const Index first_axis = *std::min_element(axes.data(), axes.data() + axes.size());
    Index batch = 1;
    for (Index dim = 0; dim < first_axis; ++dim) batch *= x.dims[dim];
    return planner.solve<Fourier<T>>(8 * double(std::max(x.elements(), out.elements())), passes, batch, x, middle, out);
}

// Transforms the last of the axes first, since that pass may read real numbers or halve the length.
template <class T>
PyObject* to_complex(Planner& planner, const Sizes& axes, const Operand& x, const Sizes& shape, bool is_inverse,
                     double scale, double outer_scale) {
    const Operand out = planner.output(complex_type_of<T>, shape);
    std::vector<FourierPass> passes;
    passes.push_back(pass_along<T>(axes[axes.size() - 1], x, out, is_inverse, scale, outer_scale));
    for (int i = axes.size() - 2; i >= 0; --i) passes.push_back(pass_along<T>(axes[i], out, out, is_inverse));
    return solve<T>(planner, passes, axes, x, out, out);
}

template <class T>
PyObject* transform(Planner& planner, const Operand& x) {
    planner.expect(4);
    return to_complex<T>(planner, read_axes(planner, x), x, x.shape(), planner.flag(2), planner.real(3), 1);
}

template <class T>
PyObject* real_to_spectrum(Planner& planner, const Operand& x) {
    planner.expect(4);
    require(x.type == type_of<T>);
    const Sizes axes = read_axes(planner, x);
    const double inner_weight = planner.flag(3) ? 2 : 1;
    const Index last = axes[axes.size() - 1];
    Sizes shape = x.shape();
    shape[int(last)] = x.dims[last] / 2 + 1;
    return to_complex<T>(planner, axes, x, shape, false, planner.real(2) * inner_weight, 1 / inner_weight);
}

template <class T>
PyObject* spectrum_to_real(Planner& planner, const Operand& x) {
    planner.expect(5);
    const Sizes axes = read_axes(planner, x);
    const double inner_weight = planner.flag(4) ? 1 : 0.5;
    const Index last = axes[axes.size() - 1], n = planner.integer(2);
    require(x.type == complex_type_of<T> && n > 0 && x.dims[last] == n / 2 + 1);
    Sizes shape = x.shape();
    shape[int(last)] = n;
    const Operand out = planner.output(type_of<T>, shape);
    const Operand middle = axes.size() > 1 ? planner.scratch(x.type, x.shape()) : x;
    std::vector<FourierPass> passes;
    for (int i = 0; i < axes.size() - 1; ++i) passes.push_back(pass_along<T>(axes[i], i ? middle : x, middle, true));
    passes.push_back(pass_along<T>(last, middle, out, true, planner.real(3) * inner_weight, 1 / inner_weight));
    return solve<T>(planner, passes, axes, x, middle, out);
}

using Transform = PyObject* (*)(Planner&, const Operand&);

template <Transform Single, Transform Double>
PyObject* by_precision(Planner& planner) {
    planner.takes_complex = true;
    const Operand x = planner.array(0);
    if (x.type == NPY_FLOAT32 || x.type == NPY_COMPLEX64) return Single(planner, x);
    return x.type == NPY_FLOAT64 || x.type == NPY_COMPLEX128 ? Double(planner, x) : decline();
}

BIND_AS(fft_c2c, by_precision<transform<float>, transform<double>>);
BIND_AS(fft_r2c, by_precision<real_to_spectrum<float>, real_to_spectrum<double>>);
BIND_AS(fft_c2r, by_precision<spectrum_to_real<float>, spectrum_to_real<double>>);

}  // namespace
}  // namespace fourier
}  // namespace pullback
