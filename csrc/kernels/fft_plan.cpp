// ducc compares the names of types at every step. All are this file's, so their addresses tell them apart.
#define __GXX_MERGED_TYPEINFO_NAMES 1

#include "kernels/fft_plan.h"

#include <atomic>
#include <list>

#define JOIN(a, b) a##b
#define DUCC_FOR(isa) JOIN(ducc_, isa)
#define DUCC0_NAMESPACE DUCC_FOR(ISA)

// Told that this is not libstdc++, ducc uses its own vector types, as on every other platform. They compile in half the
// time of std::experimental::simd.
#pragma push_macro("__GLIBCXX__")
#undef __GLIBCXX__
#include <ducc0/infra/simd.h>
#pragma pop_macro("__GLIBCXX__")

#include <ducc0/fft/fft1d_impl.h>

#include "simd/vector.h"

// ducc shares out the work on one long line through this function, which here uses our pool in the place of its own.
void DUCC0_NAMESPACE::detail_threading::execStatic(size_t count, size_t threads, size_t,
                                                   std::function<void(Scheduler&)> work) {
    struct Share final : Scheduler {
        size_t index, shares;
        Range rest;

        Share(size_t index, size_t shares, size_t count)
            : index(index), shares(shares), rest(count * index / shares, count * (index + 1) / shares) {}
        size_t num_threads() const override { return shares; }
        size_t thread_num() const override { return index; }
        Range getNext() override { return std::exchange(rest, Range()); }
    };
    std::atomic<bool> lacks_memory = false;
    pullback::parallel_tasks(threads, int(threads), [&](size_t index, int) {
        try {
            Share share(index, threads, count);
            work(share);
        } catch (const std::bad_alloc&) {
            lacks_memory = true;
        }
    });
    if (lacks_memory) throw std::bad_alloc();
}

namespace pullback::ISA {
namespace {

namespace ducc = DUCC0_NAMESPACE;

template <class T, bool IsReal>
class DuccPlan final : public FftPlan<T> {
  public:
    DuccPlan(Index n, bool is_for_one_lane) : plan(n, is_for_one_lane) {}

    Index scratch_rows() const override { return (IsReal ? 1 : 2) * plan.bufsize(); }
    Index bytes() const override { return plan.footprint(); }

    T* run(T* rows, T* scratch, Index lanes, T scale, bool is_inverse, int threads) const noexcept override {
        try {
            return run_within<width<T>>(rows, scratch, lanes, scale, is_inverse, threads);
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
    }

  private:
    const std::conditional_t<IsReal, ducc::pocketfft_r<T>, ducc::pocketfft_c<T>> plan;

    template <int Lanes>
    T* run_within(T* rows, T* scratch, Index lanes, T scale, bool is_inverse, int threads) const {
        if constexpr (Lanes * sizeof(T) < 16) {
            return run_on<T>(rows, scratch, scale, is_inverse, threads);
        } else {
            if (lanes < Lanes) return run_within<Lanes / 2>(rows, scratch, lanes, scale, is_inverse, threads);
            static_assert(ducc::simd_exists<T, Lanes>, "configure with -Dducc=disabled for this processor");
            return run_on<typename ducc::simd_select<T, Lanes>::type>(rows, scratch, scale, is_inverse, threads);
        }
    }

    template <class Row>
    T* run_on(T* rows, T* scratch, T scale, bool is_inverse, int threads) const {
        using Point = std::conditional_t<IsReal, Row, ducc::Cmplx<Row>>;
        return reinterpret_cast<T*>(
            plan.exec(reinterpret_cast<Point*>(rows), reinterpret_cast<Point*>(scratch), scale, !is_inverse, threads));
    }
};

}  // namespace

template <class T>
std::shared_ptr<const FftPlan<T>> FftPlan<T>::of(Index n, bool is_real, bool is_for_one_lane) {
    constexpr Index most_plans = 32, most_bytes = 32 << 20;
    const std::tuple key(n, is_real, is_for_one_lane);
    thread_local std::list<std::pair<decltype(key), std::shared_ptr<const FftPlan>>> kept;  // the latest first
    const auto found = std::find_if(kept.begin(), kept.end(), [&](const auto& entry) { return entry.first == key; });
    if (found != kept.end()) {
        kept.splice(kept.begin(), kept, found);
        return found->second;
    }
    try {
        std::shared_ptr<const FftPlan> plan;
        if (is_real) {
            plan = std::make_shared<DuccPlan<T, true>>(n, is_for_one_lane);
        } else {
            plan = std::make_shared<DuccPlan<T, false>>(n, is_for_one_lane);
        }
        if (plan->bytes() > most_bytes) return plan;
        kept.emplace_front(key, plan);
        Index count = 0, bytes = 0;
        kept.remove_if(
            [&](auto& entry) { return ++count > most_plans || (bytes += entry.second->bytes()) > most_bytes; });
        return plan;
    } catch (const std::bad_alloc&) {
        throw memory::Exhausted{2.0 * double(n) * sizeof(T)};
    }
}

template class FftPlan<float>;
template class FftPlan<double>;

}  // namespace pullback::ISA
