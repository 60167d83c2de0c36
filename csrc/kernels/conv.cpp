// Chooses how to run each convolution.
#include "kernels/conv.h"

namespace pullback::ISA {
namespace {

// One window, which is the whole image: the convolution is a linear layer.
bool is_fully_connected(const ConvShape& s) {
    return std::all_of(s.axes, s.axes + 3, [](const WindowAxis& axis) {
        return axis.kernel == axis.input && axis.padding == 0 && axis.output == 1 && axis.reach(1) == axis.input;
    });
}

// Each position is mixed on its own, and there are enough of them to fill vectors.
template <class T>
bool is_channel_mix(const ConvShape& s) {
    const auto is_trivial = [](const WindowAxis& axis) { return axis.kernel * axis.stride == 1 && axis.padding == 0; };
    return std::all_of(s.axes, s.axes + 3, is_trivial) && s.outputs() >= 8 * width<T>;
}

template <class T>
int conv_threads(const ConvShape& s) {
    const double windows = double(s.images * s.groups) * double(s.outputs());
    const double products = windows * double(s.in_channels * s.out_channels) * double(s.taps());
    return threads_for(product_cycles<T>(products) + 0.5 * windows * double(s.in_channels + s.out_channels));
}

// The next two estimate the share of peak speed that computing `channels` channels reaches. Each `depth` steps are
// followed by a fixed cost, which is also given in steps.
template <class T>
double speed_by_channels(Index channels, Index depth, double fixed_cost) {
    const double full_lanes = double(channels) / double(round_up(channels, width<T>));
    return full_lanes * (channels > width<T> ? 1 : 0.65) * double(depth) / (double(depth) + fixed_cost);
}

template <class T>
double speed_by_planes(const ConvShape& s, Index channels, Index depth) {
    double frame = 1;
    for (const WindowAxis& axis : s.axes)
        frame *= double(axis.output + (frame > 1 ? (axis.reach(1) - 1) / axis.stride : 0));
    const double full_lanes = double(s.outputs()) / (frame + width<T> / 2);
    return full_lanes * std::min(0.9, 0.22 * double(channels)) * double(depth) / double(depth + 12);
}

template <class T>
bool is_depthwise(const ConvShape& s) {
    return s.in_channels == 1 && s.out_channels == 1 && 2 * s.groups > width<T> && !s.holds_pairs;
}

template <class T>
void run(const Conv<T>& problem) {
    const ConvShape& s = problem.shape;
    const Index in = s.in_channels, out = s.out_channels, depth = in * s.taps(), plane = s.outputs();
    if (is_fully_connected(s)) {
        const BatchAxis groups{s.groups, depth, out * depth, out};
        const Product<T> product{s.images,
                                 out,
                                 depth,
                                 {problem.x, s.groups * depth, 1},
                                 {problem.w, 1, depth},
                                 {problem.y, s.groups * out, 1},
                                 s.holds_pairs};
        return ISA::run(Matmul<T>{product, 1, &groups});
    }
    if (is_channel_mix<T>(s)) {
        const BatchAxis batch[] = {{s.images, 0, s.groups * in * plane, s.groups * out * plane},
                                   {s.groups, out * in, in * plane, out * plane}};
        const Product<T> product{
            out, plane, in, {problem.w, in, 1}, {problem.x, plane, 1}, {problem.y, plane, 1}, s.holds_pairs};
        return ISA::run(Matmul<T>{product, 2, batch});
    }
    const int threads = conv_threads<T>(s);
    if (is_depthwise<T>(s)) return convolve_by_stacks(problem, threads);
    if (convolve_by_tiles(problem, threads)) return;
    if (speed_by_planes<T>(s, out, depth) > speed_by_channels<T>(out, depth, 20)) {
        return convolve_by_planes(problem, threads);
    }
    convolve_by_windows(problem, threads);
}

template <class T>
void run(const ConvInputGrad<T>& problem) {
    const ConvShape& s = problem.shape;
    const Index in = s.in_channels, out = s.out_channels, depth = in * s.taps(), plane = s.outputs();
    if (is_fully_connected(s)) {
        const BatchAxis groups{s.groups, out, out * depth, depth};
        const Product<T> product{s.images,
                                 depth,
                                 out,
                                 {problem.g, s.groups * out, 1},
                                 {problem.w, depth, 1},
                                 {problem.dx, s.groups * depth, 1},
                                 s.holds_pairs};
        return ISA::run(Matmul<T>{product, 1, &groups});
    }
    if (is_channel_mix<T>(s)) {
        const BatchAxis batch[] = {{s.images, 0, s.groups * out * plane, s.groups * in * plane},
                                   {s.groups, out * in, out * plane, in * plane}};
        const Product<T> product{
            in, plane, out, {problem.w, 1, in}, {problem.g, plane, 1}, {problem.dx, plane, 1}, s.holds_pairs};
        return ISA::run(Matmul<T>{product, 2, batch});
    }
    const int threads = conv_threads<T>(s);
    if (is_depthwise<T>(s)) return convolve_by_stacks(problem, threads);
    if (convolve_by_tiles(problem, threads)) return;
    const Index phases = s.axes[0].stride * s.axes[1].stride * s.axes[2].stride;
    if (speed_by_planes<T>(s, in, ceil_div(out * s.taps(), phases)) > speed_by_channels<T>(in, out, 6)) {
        return convolve_by_planes(problem, threads);
    }
    convolve_by_taps(problem, threads);
}

template <class T>
void run(const ConvWeightGrad<T>& problem) {
    const ConvShape& s = problem.shape;
    const Index out = s.out_channels, depth = s.in_channels * s.taps(), plane = s.outputs();
    if (is_fully_connected(s)) {
        const BatchAxis groups{s.groups, out, depth, out * depth};
        const Product<T> product{out,
                                 depth,
                                 s.images,
                                 {problem.g, 1, s.groups * out},
                                 {problem.x, s.groups * depth, 1},
                                 {problem.dw, depth, 1},
                                 s.holds_pairs};
        return ISA::run(Matmul<T>{product, 1, &groups});
    }
    const int threads = conv_threads<T>(s);
    if (is_depthwise<T>(s)) return convolve_by_stacks(problem, threads);
    if (convolve_by_tiles(problem, threads)) return;
    if (2 * out <= width<T> && speed_by_planes<T>(s, out, plane) > speed_by_channels<T>(out, plane, 0)) {
        return convolve_by_planes(problem, threads);
    }
    convolve_by_windows(problem, threads);
}

}  // namespace

EXPORT_KERNEL(Conv)
EXPORT_KERNEL(ConvInputGrad)
EXPORT_KERNEL(ConvWeightGrad)

}  // namespace pullback::ISA
