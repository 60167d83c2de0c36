// Pooling. Sums are convolutions with a kernel of ones, and maxima use the same layout of phases.
#include "kernels/conv.h"
#include "kernels/phases.h"

namespace pullback::ISA {
namespace {

int pooling_threads(const Windows& s, Index planes) {
    return threads_for(double(planes) * (0.3 * double(s.outputs()) * double(s.taps()) + 0.3 * double(s.inputs())));
}

// Vectors pay only if rows of outputs are not tiny. They hold positions as floats, which must be exact.
bool suits_vectors(const Windows& s) { return s.axes[2].output >= 3 && s.inputs() < (1 << 24); }

// Calls body(output, first input, inputs) on the rows of every window of a plane, clipped to the plane.
template <class Body>
void for_each_window_row(const Windows& s, const Body& body) {
    const Box plane = input_plane(s);
    Index output = 0;
    for_each_point(output_plane(s), [&](const Index(&point)[3]) {
        Box taps;
        Index corner[3];
        for (int dim = 0; dim < 3; ++dim) {
            corner[dim] = point[dim] * s.axes[dim].stride - s.axes[dim].padding;
            solve_axis(taps, dim, s.axes[dim].dilation, corner[dim], 0, s.axes[dim].input);
        }
        taps = intersection(taps, kernel_box(s));
        const Index length = taps.extent[2];
        taps.extent[2] = std::min<Index>(length, 1);
        for_each_point(taps, [&](const Index(&tap)[3]) {
            Index input[3];
            for (int dim = 0; dim < 3; ++dim) input[dim] = corner[dim] + tap[dim] * s.axes[dim].dilation;
            body(output, plane.offset_of(input), length);
        });
        ++output;
    });
}

template <class T>
void pool_windows(const Pooling<T>& problem, Index begin, Index end) {
    const Windows& s = problem.shape;
    const Index inputs = s.inputs(), outputs = s.outputs(), step = s.axes[2].dilation;
    fill_run(problem.y + begin * outputs, problem.indices ? -infinity<T> : 0, (end - begin) * outputs);
    if (problem.indices) std::fill(problem.indices + begin * outputs, problem.indices + end * outputs, -1);
    for_each_window_row(s, [&](Index output, Index first, Index length) {
        for (Index plane = begin; plane < end; ++plane) {
            const T* x = problem.x + plane * inputs;
            T& y = problem.y[plane * outputs + output];
            if (!problem.indices) {
                Vec<T> sum{};
                for_each_vector<T>(first, first + length, [&](Index at, auto lanes) { sum += load(x + at, lanes); });
                y += sum_lanes(sum)[0];
                continue;
            }
            int64_t& index = problem.indices[plane * outputs + output];
            for (Index input = first; input < first + length * step; input += step) {
                const bool wins = index < 0 || x[input] > y || x[input] != x[input];
                y = wins ? x[input] : y;
                index = wins ? input : index;
            }
        }
    });
}

// Padding is -inf at position -1, and a window starts from its first real position, so padding never wins.
template <class T>
void max_pool_vectors(const Pooling<T>& problem, int threads) {
    using V = Vec<T>;
    const Windows& s = problem.shape;
    const Tiling boxes = plane_tiling(output_plane(s), problem.planes, 2 * ceil_div(s.inputs(), s.outputs()), threads);
    const PhasedInputs inputs(s, boxes.largest.box);
    const Index copy_size = inputs.plane_size() + width<T>, frame_size = inputs.frame_size() + width<T>, taps = s.taps();
    const Workspace<T> numbering(s.inputs()), copies(copy_size, threads), positions(copy_size, threads);
    const Workspace<T> maxima(frame_size, threads), winners(frame_size, threads);
    const Workspace<Pairing> pairings(inputs.phase_count(), threads);
    const Workspace<Index> runs(taps);
    inputs.list_taps(runs.get(), 1);
    for (Index input = 0; input < s.inputs(); ++input) numbering.get()[input] = T(input);

    parallel_planes(boxes, problem.planes, threads, [&](const Box& box, Index begin, Index end, int slot) {
        T *copy = copies.get(slot), *position = positions.get(slot), *best = maxima.get(slot), *at = winners.get(slot);
        const Pairing outputs = inputs.pair_outputs(box);
        const Index length = inputs.length(box);
        inputs.pair_inputs(pairings.get(slot), box);
        fill_run(copy, -infinity<T>, copy_size);
        fill_run(position, T(-1), copy_size);
        inputs.fill<T>(position, numbering.get(), 1, pairings.get(slot));
        for (Index plane = begin; plane < end; ++plane) {
            inputs.fill(copy, problem.x + plane * s.inputs(), 1, pairings.get(slot));
            for (Index j = 0; j < length; j += width<T>) {
                V peak = load(copy + runs.get()[0] + j), winner = load(position + runs.get()[0] + j);
                for (Index tap = 1; tap < taps; ++tap) {
                    const V value = load(copy + runs.get()[tap] + j), place = load(position + runs.get()[tap] + j);
                    const V kept = value > peak ? place : (winner < 0 ? place : winner);
                    winner = value != value ? place : kept;
                    peak = maximum(value, peak);
                }
                store(best + j, peak);
                store(at + j, winner);
            }
            outputs.copy_to_b<T>(problem.y + plane * s.outputs(), best);
            int64_t* indices = problem.indices + plane * s.outputs();
            outputs.for_each_row([=](Index from, Index to, Index count) {
                _Pragma("omp simd") for (Index x = 0; x < count; ++x) indices[to + x] = int32_t(at[from + x]);
            });
        }
    });
}

template <class T>
void run(const Pooling<T>& problem) {
    const Windows& s = problem.shape;
    const int threads = pooling_threads(s, problem.planes);
    if (!suits_vectors(s)) {
        // Few planes at a time, so that they stay in the cache from one row of a window to the next.
        const Index together = std::clamp<Index>(4096 / s.inputs(), 1, 64);
        return parallel_ranges(problem.planes, threads, together, [&](Index begin, Index end, int) {
            for (; begin < end; begin += together) pool_windows(problem, begin, std::min(end, begin + together));
        });
    }
    if (problem.indices) return max_pool_vectors(problem, threads);
    const Workspace<T> ones(s.taps());
    fill_run(ones.get(), T(1), s.taps());
    convolve_by_planes(Conv<T>{{s, problem.planes, 1, 1, 1}, problem.x, ones.get(), problem.y}, threads);
}

template <class T>
void run(const SumPoolBackward<T>& problem) {
    const Windows& s = problem.shape;
    const int threads = pooling_threads(s, problem.planes);
    if (suits_vectors(s) && s.axes[2].stride <= 2) {
        const Workspace<T> ones(s.taps());
        fill_run(ones.get(), T(1), s.taps());
        return convolve_by_planes(ConvInputGrad<T>{{s, problem.planes, 1, 1, 1}, problem.g, ones.get(), problem.dx},
                                  threads);
    }
    const Index inputs = s.inputs(), outputs = s.outputs(), together = std::clamp<Index>(4096 / inputs, 1, 64);
    parallel_tasks(ceil_div(problem.planes, together), threads, [&](Index task, int) {
        const Index begin = task * together, end = std::min(problem.planes, begin + together);
        fill_run(problem.dx + begin * inputs, T(0), (end - begin) * inputs);
        for_each_window_row(s, [&](Index output, Index first, Index length) {
            for (Index plane = begin; plane < end; ++plane) {
                T *dx = problem.dx + plane * inputs + first, g = problem.g[plane * outputs + output];
                for (Index x = 0; x < length; ++x) dx[x] += g;
            }
        });
    });
}

}  // namespace

EXPORT_KERNEL(Pooling)
EXPORT_KERNEL(SumPoolBackward)

}  // namespace pullback::ISA
