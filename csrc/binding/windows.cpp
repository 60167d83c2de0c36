// Convolution and pooling.
#include "binding/call.h"

namespace pullback {
namespace {

// Sizes are kept small enough that no product of them in the kernels can overflow.
constexpr Index largest_size = Index(1) << 30;
constexpr double largest_volume = 0x1p44;

Sizes ones(int count) {
    Sizes sizes;
    while (sizes.size() < count) sizes.push(1);
    return sizes;
}

Sizes trailing(const Sizes& sizes, int count) {
    require(count <= sizes.size());
    return {sizes.data() + sizes.size() - count, count};
}

// An upper bound on the positions of any frame that a kernel lays over one plane.
double padded_volume(const Windows& windows) {
    double volume = 1;
    for (const WindowAxis& axis : windows.axes) {
        volume *= double(axis.reach(axis.output + 1) + axis.input + 2 * axis.padding);
    }
    return volume;
}

// Without `output`, every window that fits the padded input counts.
Windows windows_of(const Sizes& input, const Sizes& kernel, const Sizes& stride, const Sizes& padding,
                   const Sizes& dilation, const Sizes* output = nullptr) {
    const int rank = input.size();
    require(1 <= rank && rank <= 3);
    for (const Sizes* sizes : {&input, &kernel, &stride, &padding, &dilation, output ? output : &input}) {
        require(sizes->size() == rank);
        for (int dim = 0; dim < rank; ++dim)
            require((sizes != &padding) <= (*sizes)[dim] && (*sizes)[dim] < largest_size);
    }
    Windows windows;
    for (int dim = 0; dim < rank; ++dim) {
        WindowAxis& axis = windows.axes[3 - rank + dim];
        axis = {input[dim], 1, kernel[dim], stride[dim], padding[dim], dilation[dim]};
        const Index slack = axis.input + 2 * axis.padding - axis.reach(1);
        require(output || slack >= 0);
        axis.output = output ? (*output)[dim] : slack / axis.stride + 1;
    }
    require(padded_volume(windows) < largest_volume);
    return windows;
}

Sizes with_outputs(Sizes shape, const Windows& windows, int rank) {
    for (int dim = 0; dim < rank; ++dim) shape[shape.size() - 1 - dim] = windows.axes[2 - dim].output;
    return shape;
}

struct Convolution {
    ConvShape shape;
    Sizes output;

    // The stride, padding, dilation and groups are the last four arguments.
    Convolution(const Call& call, const Sizes& input, const Sizes& weight) {
        const int rank = input.size() - 2, first = call.count() - 4;
        require(rank >= 1 && weight.size() == input.size());
        const Windows windows = windows_of(trailing(input, rank), trailing(weight, rank), call.integers(first),
                                           call.integers(first + 1), call.integers(first + 2));
        const Index groups = call.integer(first + 3);
        require(groups >= 1 && input[0] >= 1 && weight[0] >= 1 && weight[1] >= 1);
        require(weight[0] % groups == 0 && input[1] % groups == 0 && input[1] / groups == weight[1]);
        require(padded_volume(windows) * (double(weight[0]) + double(weight[1])) < 0x1p56);
        shape = {windows, input[0], groups, weight[1], weight[0] / groups};
        output = with_outputs(input, windows, rank);
        output[1] = weight[0];
    }

    double work() const {
        const double channels = double(shape.groups) * double(shape.in_channels) * double(shape.out_channels);
        return double(shape.images) * channels * double(shape.outputs()) * double(shape.taps()) / 8;
    }
};

template <class T>
PyObject* conv(const Call& call) {
    call.expect(6);
    const Array x = call.contiguous<T>(0), w = call.contiguous<T>(1);
    const Convolution convolution(call, x.shape(), w.shape());
    Array y = Array::create(type_of<T>, convolution.output);
    execute(Conv<T>{convolution.shape, x.data<T>(), w.data<T>(), y.data<T>()}, convolution.work());
    return y.release();
}

template <class T>
PyObject* conv_input_grad(const Call& call) {
    call.expect(7);
    const Array w = call.contiguous<T>(1);
    const Sizes input = call.shape(2);
    const Convolution convolution(call, input, w.shape());
    const Array g = call.contiguous<T>(0, convolution.output);
    Array dx = Array::create(type_of<T>, input);
    execute(ConvInputGrad<T>{convolution.shape, g.data<T>(), w.data<T>(), dx.data<T>()}, convolution.work());
    return dx.release();
}

template <class T>
PyObject* conv_weight_grad(const Call& call) {
    call.expect(7);
    const Array x = call.contiguous<T>(1);
    const Sizes weight = call.shape(2);
    const Convolution convolution(call, x.shape(), weight);
    const Array g = call.contiguous<T>(0, convolution.output);
    Array dw = Array::create(type_of<T>, weight);
    execute(ConvWeightGrad<T>{convolution.shape, g.data<T>(), x.data<T>(), dw.data<T>()}, convolution.work());
    return dw.release();
}

template <class T>
PyObject* apply_pooling(const Call& call, bool takes_maxima) {
    call.expect(takes_maxima ? 6 : 5);
    const Array x = call.contiguous<T>(0);
    const Sizes kernel = call.integers(1), output = call.integers(call.count() - 1);
    const int rank = kernel.size();
    const Windows windows = windows_of(trailing(x.shape(), rank), kernel, call.integers(2), call.integers(3),
                                       takes_maxima ? call.integers(4) : ones(rank), &output);
    require(windows.inputs() <= INT32_MAX);
    Array y = Array::create(type_of<T>, with_outputs(x.shape(), windows, rank));
    const Array indices = takes_maxima ? y.like(NPY_INT64) : Array();
    execute(Pooling<T>{windows, x.elements(0, x.ndim() - rank), x.data<T>(), y.data<T>(), indices.data<int64_t>()},
            double(x.elements()));
    return takes_maxima ? tuple_of(y, indices) : y.release();
}

template <class T>
PyObject* max_pool(const Call& call) {
    return apply_pooling<T>(call, true);
}
template <class T>
PyObject* sum_pool(const Call& call) {
    return apply_pooling<T>(call, false);
}

template <class T>
PyObject* max_pool_backward(const Call& call) {
    call.expect(3);
    const Array g = call.contiguous<T>(0), indices = call.contiguous<int64_t>(1, g.shape());
    Array dx = Array::create(type_of<T>, call.shape(2));
    require(g.ndim() >= 3 && dx.ndim() == g.ndim() && dx.size(0) == g.size(0) && dx.size(1) == g.size(1));
    const Index planes = g.elements(0, 2), outputs = g.elements(2, g.ndim()), inputs = dx.elements(2, g.ndim());
    const T* source = g.data<T>();
    const int64_t* winners = indices.data<int64_t>();
    T* target = dx.data<T>();
    std::atomic<bool> in_range{true};
    without_gil(double(planes * inputs), [&] {
        const int threads = threads_for(double(planes) * (2 * double(outputs) + 0.2 * double(inputs)));
        parallel_ranges(planes, threads, 1, [=, &in_range](Index begin, Index end, int) {
            for (Index plane = begin; plane < end; ++plane) {
                std::fill_n(target + plane * inputs, inputs, T(0));
                for (Index i = plane * outputs; i < (plane + 1) * outputs; ++i) {
                    const int64_t winner = winners[i];
                    if (0 <= winner && winner < inputs) {
                        target[plane * inputs + winner] += source[i];
                    } else if (winner != -1) {
                        in_range = false;
                    }
                }
            }
        });
    });
    require(in_range);
    return dx.release();
}

template <class T>
PyObject* sum_pool_backward(const Call& call) {
    call.expect(5);
    const Array g = call.contiguous<T>(0);
    const Sizes input = call.shape(1), kernel = call.integers(2), output = trailing(g.shape(), kernel.size());
    const int rank = kernel.size();
    const Windows windows =
        windows_of(trailing(input, rank), kernel, call.integers(3), call.integers(4), ones(rank), &output);
    require(g.shape() == with_outputs(input, windows, rank));
    Array dx = Array::create(type_of<T>, input);
    execute(SumPoolBackward<T>{windows, g.elements(0, g.ndim() - rank), g.data<T>(), dx.data<T>()},
            double(dx.elements()));
    return dx.release();
}

BIND_FLOATING(conv);
BIND_FLOATING(conv_input_grad);
BIND_FLOATING(conv_weight_grad);
BIND_FLOATING(max_pool);
BIND_FLOATING(max_pool_backward);
BIND_FLOATING(sum_pool);
BIND_FLOATING(sum_pool_backward);

}  // namespace
}  // namespace pullback
