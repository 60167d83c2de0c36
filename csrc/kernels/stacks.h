// Windows over a stack of planes, one plane in each lane, for work that does not mix channels.
//
// A box of the stack is transposed into a padded frame with a vector at each position. After that no stride, kernel or
// size of image is a special case.
#pragma once

#include "kernels/boxes.h"

namespace pullback::ISA {

// Cuts a plane into boxes whose frames stay in the cache.
template <class T>
Tiling stack_tiling(const Box& plane, Index inputs_per_position, Index stacks, int threads) {
    Index limit = std::max<Index>(64, 2048 / inputs_per_position);
    while (limit > 128 && stacks * Tiling(1, plane, limit).count() < threads) limit /= 2;
    return {1, plane, limit};
}

// Rows that would not fill a transposed square are transposed as a whole plane, and padded afterwards.
template <class T>
bool is_small_plane(const Windows& s) {
    return s.axes[2].input < width<T> && s.inputs() <= 256;
}

// One thread's frame, a vector for each window and for each tap, and their offsets in the frame.
template <class T>
struct StackMemory {
    T *frame, *per_window, *per_tap, *small_plane;
    Index *windows, *taps;
};

// The inputs under a box of outputs. Offsets count elements from the start of the frame.
template <class T>
class StackFrame {
  public:
    const Box box;

    StackFrame(const Windows& shape, const Box& outputs)
        : box(inputs_under(shape, outputs)), s(shape), outputs(outputs) {}

    Index size() const { return box.volume() * width<T>; }

    void list_taps(Index* offsets) const {
        list_grid(offsets, kernel_box(s), [&](int dim) { return s.axes[dim].dilation; });
    }

    void list_windows(Index* offsets) const {
        list_grid(offsets, outputs, [&](int dim) { return s.axes[dim].stride; });
    }

    // Writes only what is not padding.
    void fill(const StackMemory<T>& memory, const T* planes, Index lanes) const {
        const Box plane = input_plane(s);
        if (!is_small_plane<T>(s)) return pack_channels_last(memory.frame, width<T>, box, planes, plane, lanes);
        pack_matrix<T>(memory.small_plane, width<T>, {planes, 1, plane.volume()}, plane.volume(), lanes);
        Pairing::of(intersection(box, plane), box, plane).for_each_row([&](Index to, Index from, Index length) {
            copy_run(memory.frame + to * width<T>, memory.small_plane + from * width<T>, length * width<T>);
        });
    }

    // The reverse, for the points of `part`.
    void drain(const StackMemory<T>& memory, T* planes, Index lanes, const Box& part) const {
        const Box plane = input_plane(s);
        if (!is_small_plane<T>(s) || part.volume() < plane.volume()) {
            return unpack_channels_last<T>(planes, plane, lanes, part, memory.frame, width<T>, box);
        }
        Pairing::of(plane, box, plane).for_each_row([&](Index from, Index to, Index length) {
            copy_run(memory.small_plane + to * width<T>, memory.frame + from * width<T>, length * width<T>);
        });
        copy_matrix<T>(planes, plane.volume(), {memory.small_plane, 1, width<T>}, lanes, plane.volume());
    }

  private:
    const Windows& s;
    const Box outputs;

    template <class Spacing>
    void list_grid(Index* offsets, const Box& grid, Spacing spacing) const {
        const Index steps[] = {spacing(0) * box.stride(0), spacing(1) * box.stride(1), spacing(2)};
        for_each_point(Box{{}, {grid.extent[0], grid.extent[1], grid.extent[2]}}, [&](const Index(&point)[3]) {
            *offsets++ = (point[0] * steps[0] + point[1] * steps[1] + point[2] * steps[2]) * width<T>;
        });
    }
};

template <class T>
class StackWorkspace {
  public:
    StackWorkspace(const Windows& s, const Box& most_outputs, int threads)
        : frames(StackFrame<T>(s, most_outputs).size(), threads),
          per_window(most_outputs.volume() * width<T>, threads),
          per_tap(s.taps() * width<T>, threads),
          small_planes(is_small_plane<T>(s) ? s.inputs() * width<T> : 0, threads),
          windows(most_outputs.volume(), threads),
          taps(s.taps(), threads) {}

    // With the lists made and the frame zeroed.
    StackMemory<T> prepare(int slot, const StackFrame<T>& frame) const {
        frame.list_windows(windows.get(slot));
        frame.list_taps(taps.get(slot));
        fill_run(frames.get(slot), T(0), frame.size());
        return {frames.get(slot),       per_window.get(slot), per_tap.get(slot),
                small_planes.get(slot), windows.get(slot),    taps.get(slot)};
    }

  private:
    Workspace<T> frames, per_window, per_tap, small_planes;
    Workspace<Index> windows, taps;
};

}  // namespace pullback::ISA
