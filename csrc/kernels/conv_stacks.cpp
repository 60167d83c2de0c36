// Depthwise convolution on the layout of stacks.h. Null weights stand for ones, which makes it sum pooling.
#include "kernels/conv.h"
#include "kernels/stacks.h"

namespace pullback::ISA {
namespace {

// Up to a vector's worth of adjacent channels of one image. Stacks of the same channels are numbered together.
struct Stack {
    Index channel, lanes, plane;
};

template <class T>
Index stack_count(const ConvShape& s) {
    return ceil_div(s.groups, width<T>) * s.images;
}

template <class T>
Stack stack_at(const ConvShape& s, Index index) {
    const Index channel = index / s.images * width<T>;
    return {channel, std::min(width<T>, s.groups - channel), index % s.images * s.groups + channel};
}

template <class T>
void pack_weights(T* per_tap, const T* w, Index taps, const Stack& stack) {
    if (!w) return fill_run(per_tap, T(1), taps * width<T>);
    pack_matrix<T>(per_tap, width<T>, {w + stack.channel * taps, 1, taps}, taps, stack.lanes);
}

// results[i] = the sum over k of factors[k] * frame[bases[i] + steps[k]], for `Count` values of i.
template <int Count, class T>
INLINE void correlate_some(T* results, const Index* bases, const T* frame, const T* factors, const Index* steps,
                           Index depth, bool accumulate) {
    const T* origins[Count];
    Vec<T> sums[Count];
    UNROLLED_FOR (int i = 0; i < Count; ++i) origins[i] = frame + bases[i], sums[i] = Vec<T>{};
    for (Index k = 0; k < depth; ++k) {
        const Vec<T> factor = load(factors + k * width<T>);
        UNROLLED_FOR (int i = 0; i < Count; ++i) sums[i] = multiply_add(factor, load(origins[i] + steps[k]), sums[i]);
    }
    UNROLLED_FOR (int i = 0; i < Count; ++i) {
        store(results + i * width<T>, accumulate ? sums[i] + load(results + i * width<T>) : sums[i]);
    }
}

template <class T>
void correlate(T* results, const Index* bases, Index count, const T* frame, const T* factors, const Index* steps,
               Index depth, bool accumulate) {
    for (Index k = 0; k < depth; k += max_depth, accumulate = true) {
        Index i = 0;
        const auto take = [&](auto together) INLINE_LAMBDA {
            correlate_some<together>(results + i * width<T>, bases + i, frame, factors + k * width<T>, steps + k,
                                     std::min(max_depth, depth - k), accumulate);
            i += together;
        };
        while (count - i >= 8 && count - i != 9) take(std::integral_constant<int, 8>());
        if (count - i == 9) take(std::integral_constant<int, 5>());
        if (count - i >= 4) take(std::integral_constant<int, 4>());
        while (i < count) take(std::integral_constant<int, 1>());
    }
}

}  // namespace

template <class T>
void convolve_by_stacks(const Conv<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Tiling boxes =
        stack_tiling<T>(output_plane(s), ceil_div(s.inputs(), s.outputs()), stack_count<T>(s), threads);
    const StackWorkspace<T> workspace(s, boxes.largest.box, threads);
    parallel_planes(boxes, stack_count<T>(s), threads, [&](const Box& box, Index begin, Index end, int slot) {
        const StackFrame<T> frame(s, box);
        const auto memory = workspace.prepare(slot, frame);
        for (Index index = begin; index < end; ++index) {
            const Stack stack = stack_at<T>(s, index);
            pack_weights(memory.per_tap, problem.w, s.taps(), stack);
            frame.fill(memory, problem.x + stack.plane * s.inputs(), stack.lanes);
            correlate<T>(memory.per_window, memory.windows, box.volume(), memory.frame, memory.per_tap, memory.taps,
                         s.taps(), false);
            unpack_channels_last<T>(problem.y + stack.plane * s.outputs(), output_plane(s), stack.lanes, box,
                                    memory.per_window, width<T>, box);
        }
    });
}

template <class T>
void convolve_by_stacks(const ConvInputGrad<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Index taps = s.taps();
    const Tiling boxes = stack_tiling<T>(input_plane(s), 1, stack_count<T>(s), threads);
    const StackWorkspace<T> workspace(s, most_outputs_over(s, boxes.largest.box), threads);
    parallel_planes(boxes, stack_count<T>(s), threads, [&](const Box& box, Index begin, Index end, int slot) {
        const Box outputs = outputs_over(s, box);
        const StackFrame<T> frame(s, outputs);
        const Box reached = outputs.volume() > 0 ? intersection(box, frame.box) : Box{};
        for (Index index = begin; reached.volume() < box.volume() && index < end; ++index) {
            const Stack stack = stack_at<T>(s, index);
            for (Index plane = stack.plane; plane < stack.plane + stack.lanes; ++plane) {
                Pairing::of(box, box, input_plane(s)).for_each_row([&](Index, Index at, Index length) {
                    fill_run(problem.dx + plane * s.inputs() + at, T(0), length);
                });
            }
        }
        if (reached.volume() == 0) return;

        const auto memory = workspace.prepare(slot, frame);
        for (Index index = begin; index < end; ++index) {
            const Stack stack = stack_at<T>(s, index);
            pack_weights(memory.per_tap, problem.w, taps, stack);
            pack_channels_last(memory.per_window, width<T>, outputs, problem.g + stack.plane * s.outputs(),
                               output_plane(s), stack.lanes);
            if (index > begin) fill_run(memory.frame, T(0), frame.size());
            // Short runs of windows stay in the nearest cache from one tap to the next.
            for (Index first = 0; first < outputs.volume(); first += 64) {
                const Index last = std::min(outputs.volume(), first + 64);
                for (Index tap = 0; tap < taps; ++tap) {
                    const Vec<T> weight = load(memory.per_tap + tap * width<T>);
                    T* shifted = memory.frame + memory.taps[tap];
                    for (Index window = first; window < last; ++window) {
                        T* sum = shifted + memory.windows[window];
                        store(sum, multiply_add(weight, load(memory.per_window + window * width<T>), load(sum)));
                    }
                }
            }
            frame.drain(memory, problem.dx + stack.plane * s.inputs(), stack.lanes, reached);
        }
    });
}

template <class T>
void convolve_by_stacks(const ConvWeightGrad<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Tiling boxes =
        stack_tiling<T>(output_plane(s), ceil_div(s.inputs(), s.outputs()), stack_count<T>(s), threads);
    const Index regions = boxes.count() * s.images, blocks = ceil_div(s.groups, width<T>), taps = s.taps();
    const PartialGradients<T> partials(problem, blocks, regions, threads);
    const StackWorkspace<T> workspace(s, boxes.largest.box, threads);
    parallel_tasks(partials.parts * blocks, threads, [&](Index task, int slot) {
        const Index part = task / blocks, first_stack = task % blocks * s.images;
        const Index begin = regions * part / partials.parts, end = regions * (part + 1) / partials.parts;
        StackMemory<T> memory{};
        for (Index region = begin; region < end; ++region) {
            const Box box = boxes[region / s.images].box;
            const StackFrame<T> frame(s, box);
            const Stack stack = stack_at<T>(s, first_stack + region % s.images);
            if (region == begin || region % s.images == 0) memory = workspace.prepare(slot, frame);
            frame.fill(memory, problem.x + stack.plane * s.inputs(), stack.lanes);
            pack_channels_last(memory.per_window, width<T>, box, problem.g + stack.plane * s.outputs(), output_plane(s),
                               stack.lanes);
            correlate<T>(memory.per_tap, memory.taps, taps, memory.frame, memory.per_window, memory.windows,
                         box.volume(), region > begin);
        }
        const Stack stack = stack_at<T>(s, first_stack);
        copy_matrix<T>(partials[part] + stack.channel * taps, taps, {memory.per_tap, 1, width<T>}, stack.lanes, taps);
    });
    partials.add_up();
}

template void convolve_by_stacks(const Conv<float>&, int);
template void convolve_by_stacks(const Conv<double>&, int);
template void convolve_by_stacks(const ConvInputGrad<float>&, int);
template void convolve_by_stacks(const ConvInputGrad<double>&, int);
template void convolve_by_stacks(const ConvWeightGrad<float>&, int);
template void convolve_by_stacks(const ConvWeightGrad<double>&, int);

}  // namespace pullback::ISA
