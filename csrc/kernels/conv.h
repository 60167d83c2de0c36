// Three ways to run a convolution on the panel kernel, none of which builds the matrix of patches.
//
// windows  Lanes hold output channels, and the image is read through lists of offsets into a padded copy of a region.
// taps     Lanes hold channels, with one product per kernel tap over just the positions that are not padding.
// planes   Lanes hold positions, for few channels on the side being computed, as in a depthwise convolution.
#pragma once

#include "kernels/boxes.h"
#include "kernels/matmul.h"

namespace pullback::ISA {

template <class T>
void convolve_by_windows(const Conv<T>& problem, int threads);
template <class T>
void convolve_by_windows(const ConvWeightGrad<T>& problem, int threads);

template <class T>
void convolve_by_taps(const Conv<T>& problem, int threads);
template <class T>
void convolve_by_taps(const ConvInputGrad<T>& problem, int threads);

template <class T>
void convolve_by_planes(const Conv<T>& problem, int threads);
template <class T>
void convolve_by_planes(const ConvInputGrad<T>& problem, int threads);
template <class T>
void convolve_by_planes(const ConvWeightGrad<T>& problem, int threads);

// Where the planes of one group of one image begin, in an array with `channels` per group.
inline Index group_offset(const ConvShape& s, Index image, Index group, Index channels, Index plane) {
    return (image * s.groups + group) * channels * plane;
}

// The points of `outputs` whose kernel tap `tap` falls in `inputs`; `shift` is set to that tap's input at output 0.
inline Box outputs_reaching(const Windows& s, const Index (&tap)[3], const Box& outputs, const Box& inputs,
                            Index (&shift)[3]) {
    Box reaching;
    for (int dim = 0; dim < 3; ++dim) {
        shift[dim] = tap[dim] * s.axes[dim].dilation - s.axes[dim].padding;
        solve_axis(reaching, dim, s.axes[dim].stride, shift[dim], inputs.origin[dim], inputs.extent[dim]);
    }
    return intersection(reaching, outputs);
}

// The weight gradient as a sum of `parts` partial ones, which tasks fill independently.
template <class T>
class PartialGradients {
  public:
    PartialGradients(const ConvWeightGrad<T>& problem, Index parts)
        : dw(problem.dw),
          parts(parts),
          size(problem.shape.groups * problem.shape.out_channels * problem.shape.in_channels * problem.shape.taps()),
          memory(parts > 1 ? parts * size : 0) {}

    T* operator[](Index part) const { return parts > 1 ? memory.get() + part * size : dw; }

    void add_up() const {
        if (parts > 1) compute(Reduce<T>{Reducer::sum, {1, parts, size}, memory.get(), dw});
    }

  private:
    T* dw;
    Index parts, size;
    Workspace<T> memory;
};

}  // namespace pullback::ISA
