// Dropout masks from Threefry-2x32 with 20 rounds. reference/dropout.py defines which element takes which word.
#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {
namespace {

using Words = Vec<uint32_t>;

constexpr Index counters_per_run = 16, run_size = 2 * counters_per_run;
constexpr int chains = 4;  // of dependent operations, interleaved
constexpr Index batch_size = 2 * chains * width<uint32_t>;

// The words of the `batch_size` elements from `first`.
INLINE void generate(uint32_t* words, uint64_t first, uint64_t seed) {
    constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t key[] = {uint32_t(seed), uint32_t(seed >> 32), uint32_t(seed) ^ uint32_t(seed >> 32) ^ 0x1BD11BDA};
    Words low[chains], high[chains];
    UNROLLED_FOR (int chain = 0; chain < chains; ++chain) {
        const uint64_t counter = first / 2 + chain * width<uint32_t>;
        low[chain] = lane_numbers<Words>() + (uint32_t(counter) + key[0]);
        high[chain] = Words{} + (uint32_t(counter >> 32) + key[1]);
    }
    UNROLLED_FOR (int round = 0; round < 20; ++round) {
        const int rotation = rotations[round % 8], injection = round / 4 + 1;
        UNROLLED_FOR (int chain = 0; chain < chains; ++chain) {
            low[chain] += high[chain];
            high[chain] = (high[chain] << rotation | high[chain] >> (32 - rotation)) ^ low[chain];
            if (round % 4 != 3) continue;
            low[chain] += key[injection % 3];
            high[chain] += key[(injection + 1) % 3] + injection;
        }
    }
    UNROLLED_FOR (int chain = 0; chain < chains; ++chain) {
        const Index counter = chain * width<uint32_t>;
        uint32_t* target = words + counter / counters_per_run * run_size + counter % counters_per_run;
        store(target, low[chain]);
        store(target + counters_per_run, high[chain]);
    }
}

template <class T>
void run(const DropoutMask<T>& problem) {
    const uint32_t threshold = uint32_t(problem.p * 0x1p32);
    const T scale = T(1 / (1 - problem.p));
    parallel_ranges(problem.size, threads_for(double(problem.size)), batch_size, [&](Index begin, Index end, int) {
        alignas(vector_bytes) uint32_t words[batch_size];
        for (Index first = begin; first < end; first += batch_size) {
            generate(words, first, problem.seed);
            for_each_vector<T>(0, std::min(batch_size, end - first), [&](Index at, auto lanes) {
                Vec<uint32_t, width<T>> drawn;
                std::memcpy(&drawn, words + at, sizeof drawn);
                const auto kept = __builtin_convertvector(drawn >= threshold, Ints<Vec<T>>);
                store(problem.mask + first + at, Vec<T>(kept & Ints<Vec<T>>(splat<Vec<T>>(scale))), lanes);
            });
        }
    });
}

}  // namespace

EXPORT_KERNEL(DropoutMask)

}  // namespace pullback::ISA
