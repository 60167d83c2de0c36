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

// The inputs under a box of outputs. Offsets count elements from the start of the frame.
template <class T>
class StackFrame {
  public:
    const Box box;

    StackFrame(const Windows& shape, const Box& outputs) : box(inputs_under(shape, outputs)), s(shape), outputs(outputs) {}

    Index size() const { return box.volume() * width<T>; }

    void list_taps(Index* offsets) const {
        list_grid(offsets, kernel_box(s), [&](int dim) { return s.axes[dim].dilation; });
    }

    void list_windows(Index* offsets) const {
        list_grid(offsets, outputs, [&](int dim) { return s.axes[dim].stride; });
    }

    // Writes only what is not padding.
    void fill(T* frame, const T* planes, Index lanes) const {
        pack_channels_last(frame, width<T>, box, planes, input_plane(s), lanes);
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

// Per thread: a frame, a vector for each of its windows, and the lists of offsets.
template <class T>
class StackWorkspace {
  public:
    struct Slot {
        T *frame, *per_window, *per_tap;
        Index *windows, *taps;
    };

    StackWorkspace(const Windows& s, const Box& most_outputs, int threads)
        : frames(StackFrame<T>(s, most_outputs).size(), threads),
          per_window(most_outputs.volume() * width<T>, threads),
          per_tap(s.taps() * width<T>, threads),
          windows(most_outputs.volume(), threads),
          taps(s.taps(), threads) {}

    // With the lists made and the frame zeroed.
    Slot prepare(int slot, const StackFrame<T>& frame) const {
        frame.list_windows(windows.get(slot));
        frame.list_taps(taps.get(slot));
        fill_run(frames.get(slot), T(0), frame.size());
        return {frames.get(slot), per_window.get(slot), per_tap.get(slot), windows.get(slot), taps.get(slot)};
    }

  private:
    Workspace<T> frames, per_window, per_tap;
    Workspace<Index> windows, taps;
};

}  // namespace pullback::ISA
