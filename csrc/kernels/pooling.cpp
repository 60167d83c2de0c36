// Pooling on the layout of stacks.h.
#include "kernels/conv.h"
#include "kernels/stacks.h"

namespace pullback::ISA {
namespace {

int pooling_threads(const Windows& s, Index planes) {
    return threads_for(double(planes) * (0.1 * double(s.outputs()) * double(s.taps()) + 0.5 * double(s.inputs())));
}

// Positions are integers as wide as T, so that they can be selected and transposed beside the values.
template <class T>
using Position = Element<Ints<Vec<T>>>;

// For each point of the frame, its position in the input plane, or -1 in the padding.
template <class T>
void number_frame(Position<T>* numbers, const Box& frame, const Box& plane) {
    std::fill_n(numbers, frame.volume(), -1);
    Pairing::of(intersection(frame, plane), frame, plane).for_each_row([&](Index to, Index from, Index length) {
        for (Index x = 0; x < length; ++x) numbers[to + x] = Position<T>(from + x);
    });
}

template <class T>
void find_maxima(const StackMemory<T> memory, Index windows, Index taps, const Position<T>* numbers, T* winners) {
    using V = Vec<T>;
    for (Index window = 0; window < windows; ++window) {
        const Index base = memory.windows[window];
        const auto number = [&](Index tap) { return numbers[size_t(base + memory.taps[tap]) / width<T>]; };
        Index tap = 0;
        while (tap < taps && number(tap) < 0) ++tap;
        V peak = splat<V>(-infinity<T>);
        Ints<V> winner = splat<Ints<V>>(tap < taps ? number(tap) : -1);
        for (; tap < taps; ++tap) {
            if (number(tap) < 0) continue;
            const V value = load(memory.frame + base + memory.taps[tap]);
            const Ints<V> place = splat<Ints<V>>(number(tap));
            winner = value > peak ? place : winner;
            winner = value != value ? place : winner;
            peak = maximum(value, peak);
        }
        store(memory.per_window + window * width<T>, peak);
        store(winners + window * width<T>, V(winner));
    }
}

template <class T>
void max_pool(const Pooling<T>& problem, int threads) {
    const Windows& s = problem.shape;
    const Index stacks = ceil_div(problem.planes, width<T>), plane = s.outputs();
    const Tiling boxes = stack_tiling<T>(output_plane(s), ceil_div(s.inputs(), plane), stacks, threads);
    const Index most_windows = boxes.largest.box.volume();
    const StackWorkspace<T> workspace(s, boxes.largest.box, threads);
    const Workspace<Position<T>> numbers(inputs_under(s, boxes.largest.box).volume(), threads);
    const Workspace<T> winners(most_windows * width<T>, threads), by_plane(most_windows * width<T>, threads);

    parallel_planes(boxes, stacks, threads, [&](const Box& box, Index begin, Index end, int slot) {
        const StackFrame<T> frame(s, box);
        const auto memory = workspace.prepare(slot, frame);
        const Pairing rows = Pairing::of(box, box, output_plane(s));
        number_frame<T>(numbers.get(slot), frame.box, input_plane(s));
        for (Index first = begin * width<T>; first < end * width<T>; first += width<T>) {
            const Index lanes = std::min(width<T>, problem.planes - first);
            frame.fill(memory, problem.x + first * s.inputs(), lanes);
            find_maxima<T>(memory, box.volume(), s.taps(), numbers.get(slot), winners.get(slot));
            unpack_channels_last<T>(problem.y + first * plane, output_plane(s), lanes, box, memory.per_window, width<T>,
                                    box);
            unpack_channels_last<T>(by_plane.get(slot), box, lanes, box, winners.get(slot), width<T>, box);
            for (Index lane = 0; lane < lanes; ++lane) {
                const T* found = by_plane.get(slot) + lane * box.volume();
                int64_t* indices = problem.indices + (first + lane) * plane;
                rows.for_each_row([=](Index from, Index to, Index length) {
                    for (Index x = 0; x < length; ++x) {
                        Position<T> position;
                        std::memcpy(&position, found + from + x, sizeof position);
                        indices[to + x] = position;
                    }
                });
            }
        }
    });
}

template <class T>
void run(const Pooling<T>& problem) {
    const int threads = pooling_threads(problem.shape, problem.planes);
    if (problem.indices) return max_pool(problem, threads);
    convolve_by_stacks(Conv<T>{{problem.shape, 1, problem.planes, 1, 1}, problem.x, nullptr, problem.y}, threads);
}

template <class T>
void run(const SumPoolBackward<T>& problem) {
    convolve_by_stacks(ConvInputGrad<T>{{problem.shape, 1, problem.planes, 1, 1}, problem.g, nullptr, problem.dx},
                       pooling_threads(problem.shape, problem.planes));
}

}  // namespace

EXPORT_KERNEL(Pooling)
EXPORT_KERNEL(SumPoolBackward)

}  // namespace pullback::ISA
