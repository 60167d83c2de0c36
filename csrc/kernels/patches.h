// On a small image, much of a convolution multiplies padding: 23% for a 4 x 4 kernel, a stride of 2 and 4 x 4 outputs.
//
// A patch is a box of outputs and a box of taps of which every pair meets the image. The patches cover all such pairs,
// and either each output or each tap is in exactly one: the corners, the edges and the interior.
#pragma once

#include "kernels/boxes.h"

namespace pullback::ISA {

struct Patch {
    Box outputs, taps;
};

class Patches {
  public:
    enum class Divided { outputs, taps };

    Patches(const Windows& s, Divided divided) {
        for (int dim = 0; dim < 3; ++dim) divide_axis(s.axes[dim], dim, divided);
        if (count() > most) counts[0] = 0;
    }

    // Zero if there would be many, or if some output or tap meets only padding.
    int count() const { return counts[0] * counts[1] * counts[2]; }

    Patch operator[](int index) const {
        Patch patch;
        for (int dim = 2; dim >= 0; index /= counts[dim--]) {
            const Patch& run = runs[index % counts[dim]];
            patch.outputs.origin[dim] = run.outputs.origin[dim];
            patch.outputs.extent[dim] = run.outputs.extent[dim];
            patch.taps.origin[dim] = run.taps.origin[dim];
            patch.taps.extent[dim] = run.taps.extent[dim];
        }
        return patch;
    }

    static constexpr int most = 27;

  private:
    static constexpr int most_per_axis = 5;
    int counts[3] = {};
    Patch runs[most_per_axis];  // axis `dim` of runs[i] is the i-th run along that axis

    void divide_axis(const WindowAxis& axis, int dim, Divided divided) {
        const bool by_outputs = divided == Divided::outputs;
        const Index items = by_outputs ? axis.output : axis.kernel, partners = by_outputs ? axis.kernel : axis.output;
        const Index step = by_outputs ? axis.stride : axis.dilation;
        const Index partner_step = by_outputs ? axis.dilation : axis.stride;
        const auto own = [&](int run) -> Box& { return by_outputs ? runs[run].outputs : runs[run].taps; };
        const auto other = [&](int run) -> Box& { return by_outputs ? runs[run].taps : runs[run].outputs; };
        int count = 0;
        for (Index item = 0; item < items; ++item) {
            Box met;
            solve_axis(met, dim, partner_step, item * step - axis.padding, 0, axis.input);
            const Index first = std::max<Index>(met.origin[dim], 0);
            const Index extent = std::min(met.origin[dim] + met.extent[dim], partners) - first;
            if (count > 0 && other(count - 1).origin[dim] == first && other(count - 1).extent[dim] == extent) {
                ++own(count - 1).extent[dim];
                continue;
            }
            if (extent <= 0 || count == most_per_axis) return;
            own(count).origin[dim] = item;
            own(count).extent[dim] = 1;
            other(count).origin[dim] = first;
            other(count++).extent[dim] = extent;
        }
        counts[dim] = count;
    }
};

}  // namespace pullback::ISA
