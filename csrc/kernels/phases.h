// A layout in which the input under one kernel tap, for all the outputs of a box, is one contiguous run.
//
// A padded plane is split by position modulo the stride into phases, each a grid (the frame) a little larger than the
// box. With outputs laid out in the same frame, output j meets input j + offset(tap). For a stride of 2, a kernel of 3
// and 3 outputs, the inputs abcdefg become the phases aceg and bdf., and the taps read ace, bdf and ceg. In more
// dimensions the run crosses the frame's margins, and what is computed there is dropped.
#pragma once

#include "kernels/boxes.h"

namespace pullback::ISA {

// The length of the run from the first to the last point of `box`, which sits at the origin of `frame`.
inline Index run_length(const Box& box, const Box& frame) {
    return (box.extent[0] - 1) * frame.stride(0) + (box.extent[1] - 1) * frame.stride(1) + box.extent[2];
}

class PhasedInputs {
  public:
    PhasedInputs(const Windows& shape, const Box& largest) : shape(shape), frame(largest), phases{} {
        for (int dim = 0; dim < 3; ++dim) {
            const WindowAxis& axis = shape.axes[dim];
            frame.extent[dim] += (axis.reach(1) - 1) / axis.stride;
            phases.extent[dim] = std::min(axis.stride, axis.reach(1));
        }
    }

    Index phase_count() const { return phases.volume(); }
    Index frame_size() const { return frame.volume(); }
    Index plane_size() const { return phase_count() * frame_size(); }
    Index length(const Box& outputs) const { return run_length(outputs, frame); }

    // For each weight of `channels` planes that lie one after another, where its run begins.
    void list_taps(Index* offsets, Index channels) const {
        for (Index channel = 0; channel < channels; ++channel) {
            for_each_point(kernel_box(shape), [&](const Index(&tap)[3]) {
                Index phase[3], shift[3];
                for (int dim = 0; dim < 3; ++dim) {
                    phase[dim] = tap[dim] * shape.axes[dim].dilation % shape.axes[dim].stride;
                    shift[dim] = tap[dim] * shape.axes[dim].dilation / shape.axes[dim].stride;
                }
                *offsets++ = channel * plane_size() + phases.offset_of(phase) * frame_size() + frame.offset_of(shift);
            });
        }
    }

    // For each phase, its points (side a) that are in the input plane (side b).
    void pair_inputs(Pairing* pairings, const Box& outputs) const {
        const Box placed = placed_at(outputs);
        Index first = 0;
        for_each_point(phases, [&](const Index(&phase)[3]) {
            Box inside;
            Index shift[3];
            for (int dim = 0; dim < 3; ++dim) {
                shift[dim] = phase[dim] - shape.axes[dim].padding;
                solve_axis(inside, dim, shape.axes[dim].stride, shift[dim], 0, shape.axes[dim].input);
            }
            *pairings = Pairing::strided(intersection(inside, placed), placed, input_plane(shape), shape, shift);
            pairings++->a.first += first;
            first += frame_size();
        });
    }

    // The outputs in the frame (side a) and in their plane (side b).
    Pairing pair_outputs(const Box& outputs) const {
        return Pairing::of(outputs, placed_at(outputs), output_plane(shape));
    }

    // Writes only what is not padding.
    template <class T>
    void fill(T* copy, const T* x, Index channels, const Pairing* pairings) const {
        for (Index channel = 0; channel < channels; ++channel, copy += plane_size(), x += shape.inputs()) {
            for (Index phase = 0; phase < phase_count(); ++phase) pairings[phase].copy_to_a(copy, x);
        }
    }

  private:
    const Windows& shape;
    Box frame, phases;

    Box placed_at(const Box& outputs) const {
        Box placed = frame;
        std::copy_n(outputs.origin, 3, placed.origin);
        return placed;
    }
};

// Cuts each of `planes` planes into boxes whose copies, at `per_position` elements each, stay in the cache.
inline Tiling plane_tiling(const Box& plane, Index planes, Index per_position, int threads) {
    Index limit = std::clamp<Index>((64 << 10) / per_position, 256, 4096);
    while (limit > 256 && planes * Tiling(1, plane, limit).count() < threads) limit /= 2;
    return {1, plane, limit};
}

}  // namespace pullback::ISA
