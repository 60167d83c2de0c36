// ducc's FFT of one length. It transforms several lines at once, one in each lane of a vector.
#pragma once

#include <memory>

#include "runtime/parallel.h"

namespace pullback::ISA {

// Data is in rows of `lanes` numbers, aligned as vectors. A real point takes one row. A complex one takes two, for its
// real and its imaginary part. The spectrum of n real points takes n rows: it lacks the imaginary parts of the bins
// that are their own mirror images.
template <class T>
class FftPlan {
  public:
    // Each thread keeps the plans that it used last. One that `is_for_one_lane` may use vectors within its line.
    static std::shared_ptr<const FftPlan> of(Index n, bool is_real, bool is_for_one_lane);

    virtual ~FftPlan() = default;
    virtual Index scratch_rows() const = 0;
    virtual Index bytes() const = 0;

    // Overwrites both arrays, and gives the place of the result in one of them, or null if memory ran out. `lanes` is
    // 1, or a power of two that fills from 16 bytes to a whole vector. A real transform `is_inverse` from a spectrum.
    virtual T* run(T* rows, T* scratch, Index lanes, T scale, bool is_inverse, int threads) const noexcept = 0;
};

}  // namespace pullback::ISA
