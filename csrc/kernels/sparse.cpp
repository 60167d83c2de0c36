#include "kernels/sparse.h"

#include <cmath>

#include "simd/math.h"

namespace pullback::ISA {
namespace {

// The rows of a graph's neighbours lie anywhere, so each is asked for this many entries before it is needed.
constexpr Index entries_ahead = 12;

template <class T>
INLINE void prefetch_run(const T* run, Index length) {
    constexpr Index line = 64 / sizeof(T), most = 8 * line;  // the processor follows a longer run by itself
    for (Index at = 0; at < std::min(length, most); at += line) __builtin_prefetch(run + at);
}

template <class T>
INLINE T scalar_multiply_add(T a, T b, T c) {
    if constexpr (!has_fused_multiply_add) return a * b + c;
    if constexpr (sizeof(T) == 4) return __builtin_fmaf(a, b, c);
    return __builtin_fma(a, b, c);
}

// `Vectors` vectors of one row of the result, from the entries in [begin, end). The sums stay in registers.
template <int Vectors, class T, class Lanes>
INLINE void sum_entries(const SparseProduct<T>& p, Index begin, Index end, Index at, Lanes lanes, T* out) {
    Vec<T> sums[Vectors] = {};
    for (Index k = begin; k < end; ++k) {
        const Index later = p.entries.columns[std::min(k + entries_ahead, p.entries.count - 1)];
        prefetch_run(p.dense + later * p.length + at, Vectors * width<T>);
        const T* source = p.dense + p.entries.columns[k] * p.length + at;
        const Vec<T> value = splat<Vec<T>>(p.values[k]);
        UNROLLED_FOR (int v = 0; v < Vectors; ++v) {
            sums[v] = multiply_add(value, load(source + v * width<T>, lanes), sums[v]);
        }
    }
    UNROLLED_FOR (int v = 0; v < Vectors; ++v) store(out + at + v * width<T>, sums[v], lanes);
}

// The same for a row that is shorter than a vector. Four sums take turns, since one would wait for its own additions.
template <class T>
INLINE void sum_narrow_entries(const SparseProduct<T>& p, Index begin, Index end, T* out) {
    const int64_t* columns = p.entries.columns;
    const Index length = p.length;
    const auto total = [&](auto zero, const auto& add) INLINE_LAMBDA {
        decltype(zero) sums[4] = {};
        Index k = begin;
        for (; k + 4 <= end; k += 4) {
            UNROLLED_FOR (int turn = 0; turn < 4; ++turn) sums[turn] = add(k + turn, sums[turn]);
        }
        for (; k < end; ++k) sums[0] = add(k, sums[0]);
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    };
    if (length == 1) {
        *out = total(T(0), [&](Index k, T sum) { return scalar_multiply_add(p.values[k], p.dense[columns[k]], sum); });
        return;
    }
    if (length * sizeof(T) == 16) {  // a load of a wider vector would cross cache lines, even with a mask
        using Short = Vec<T, 16 / sizeof(T)>;
        const Short sums = total(Short{}, [&](Index k, Short sum) INLINE_LAMBDA {
            Short source;
            __builtin_memcpy(&source, p.dense + columns[k] * lanes_of<Short>, 16);
            return sum + p.values[k] * source;
        });
        __builtin_memcpy(out, &sums, 16);
        return;
    }
    const auto add = [&](Index k, Vec<T> sum) INLINE_LAMBDA {
        return multiply_add(splat<Vec<T>>(p.values[k]), load(p.dense + columns[k] * length, length), sum);
    };
    store(out, total(Vec<T>{}, add), length);
}

struct Survey {
    bool are_inside, are_sorted;
};

// Sign bits gather the answers, so the loop has no branch.
Survey survey(const int64_t* given, Index count, Index limit) {
    if (count == 0) return {true, true};
    const auto* indices = reinterpret_cast<const uint64_t*>(given);
    const uint64_t last = limit - 1;
    uint64_t outside = indices[0] | (last - indices[0]), falls = 0;
#pragma omp simd reduction(| : outside, falls)
    for (Index k = 1; k < count; ++k) {
        outside |= indices[k] | (last - indices[k]);
        falls |= indices[k] - indices[k - 1];
    }
    return {!(outside >> 63), !(falls >> 63)};
}

// The end of the entries of `row`, which begin at `begin`.
INLINE Index end_of_row(SparseEntries entries, Index row, Index begin) {
    Index end = begin;
    while (end + 8 <= entries.count && entries.rows[end + 7] == row) end += 8;
    while (end < entries.count && entries.rows[end] == row) ++end;
    return end;
}

template <class T>
void sum_rows(const SparseProduct<T>& p, Index first_row, Index end_row, Index begin) {
    for (Index row = first_row; row < end_row; ++row) {
        const Index end = end_of_row(p.entries, row, begin);
        Index at = 0;
        T* out = p.out + row * p.length;
        if (p.length < width<T>) sum_narrow_entries(p, begin, end, out), at = p.length;
        for (; at + 4 * width<T> <= p.length; at += 4 * width<T>) sum_entries<4>(p, begin, end, at, Whole{}, out);
        for (; at + 2 * width<T> <= p.length; at += 2 * width<T>) sum_entries<2>(p, begin, end, at, Whole{}, out);
        for (; at < p.length; at += width<T>) sum_entries<1>(p, begin, end, at, std::min(width<T>, p.length - at), out);
        begin = end;
    }
}

// The first entry that is not in an earlier row, if they are sorted. It lies in [0, count] even if they are not.
Index start_of_row(SparseEntries entries, Index row) {
    Index low = 0, high = entries.count;
    while (low < high) {
        const Index middle = (low + high) / 2;
        entries.rows[middle] < row ? low = middle + 1 : high = middle;
    }
    return low;
}

// Takes the entries to be valid and sorted by row, and checks that for its own share while that is in its cache. The
// shares of adjacent ranges meet, so if each holds only its own rows, all is well.
template <class T>
bool multiply_sorted(const SparseProduct<T>& p, Index first_row, Index end_row) {
    const auto [count, rows, columns] = p.entries;
    Index begin = first_row ? start_of_row(p.entries, first_row) : 0;
    const Index last = end_row < p.height ? start_of_row(p.entries, end_row) : count;
    if (last < begin || (last > begin && (rows[begin] < first_row || rows[last - 1] >= end_row))) return false;
    const Survey of_rows = survey(rows + begin, last - begin, p.height);
    if (!of_rows.are_inside || !of_rows.are_sorted || !survey(columns + begin, last - begin, p.depth).are_inside)
        return false;
    const SparseProduct<T> share{
        {last, rows, columns}, p.height, p.depth, p.length, p.values, p.dense, p.out, p.is_valid};
    return sum_rows(share, first_row, end_row, begin), true;
}

// Reads every entry, and picks those of its own rows a block at a time, without a branch.
template <class T>
void multiply_unsorted(const SparseProduct<T>& p, Index first_row, Index end_row) {
    constexpr Index block = 2048;
    const auto [count, rows, columns] = p.entries;
    const Index length = p.length;
    fill_run(p.out + first_row * length, T(0), (end_row - first_row) * length);
    Index picks[block];
    for (Index start = 0; start < count; start += block) {
        Index picked = 0;
        for (Index k = start; k < std::min(count, start + block); ++k) {
            picks[picked] = k;
            picked += uint64_t(rows[k] - first_row) < uint64_t(end_row - first_row);
        }
        for (Index i = 0; i < picked; ++i) {
            const Index k = picks[i];
            T* out = p.out + rows[k] * length;
            const T* source = p.dense + columns[k] * length;
            if (length == 1) {
                *out = scalar_multiply_add(p.values[k], *source, *out);
                continue;
            }
            const Index later = picks[std::min(i + entries_ahead, picked - 1)];
            prefetch_run(p.out + rows[later] * length, length);
            prefetch_run(p.dense + columns[later] * length, length);
            const Vec<T> value = splat<Vec<T>>(p.values[k]);
            for_each_vector<T>(0, length, [&](Index at, auto lanes) {
                store(out + at, multiply_add(value, load(source + at, lanes), load(out + at, lanes)), lanes);
            });
        }
    }
}

template <class T>
double cycles_per_entry(Index length) {
    return 3 + 2 * double(length) / width<T>;
}

// Each task owns a range of rows, so the sums do not depend on the number of threads.
template <class T>
void run(const SparseProduct<T>& p) {
    const int threads = threads_for(double(p.entries.count + p.height) * cycles_per_entry<T>(p.length));
    std::atomic<bool> is_done{true};
    parallel_ranges(p.height, threads, 1, [&](Index begin, Index end, int) {
        if (is_done && !multiply_sorted(p, begin, end)) is_done = false;
    });
    const auto [count, rows, columns] = p.entries;
    p.is_valid = is_done || (survey(rows, count, p.height).are_inside && survey(columns, count, p.depth).are_inside);
    if (is_done || !p.is_valid) return;
    parallel_tasks(threads, threads, [&](Index task, int) {
        multiply_unsorted(p, p.height * task / threads, p.height * (task + 1) / threads);
    });
}

template <class T>
void run(const SampledProduct<T>& p) {
    const int threads = threads_for(double(p.entries.count) * (4 + cycles_per_entry<T>(p.length)));
    parallel_ranges(p.entries.count, threads, 16, [&](Index begin, Index end, int) {
        const int64_t *rows = p.entries.rows, *columns = p.entries.columns;
        const Index length = p.length;
        if (length == 1) {
            for (Index k = begin; k < end; ++k) p.out[k] = p.left[rows[k]] * p.right[columns[k]];
            return;
        }
        for (Index k = begin; k < end; ++k) {
            const Index later = std::min(k + entries_ahead, end - 1);
            prefetch_run(p.left + rows[later] * length, length);
            prefetch_run(p.right + columns[later] * length, length);
            const T *left = p.left + rows[k] * length, *right = p.right + columns[k] * length;
            Vec<T> sums{};
            for_each_vector<T>(0, length, [&](Index at, auto lanes) {
                sums = multiply_add(load(left + at, lanes), load(right + at, lanes), sums);
            });
            p.out[k] = sum_lanes(sums)[0];
        }
    });
}

// Terms are compared in double precision, where no product of floats overflows or vanishes.
template <class T>
void find_extremes(const ExtremeTerms<T>& p, Index first_row, Index end_row) {
    using V = Vec<double>;
    const auto widened = [](Vec<T> whole) INLINE_LAMBDA {
        Vec<T, width<double>> low;
        __builtin_memcpy(&low, &whole, sizeof low);
        return __builtin_convertvector(low, V);
    };
    const auto [count, rows, columns] = p.entries;
    const double sign = p.is_maximum ? 1 : -1;
    Index begin = start_of_row(p.entries, first_row);
    for (Index row = first_row; row < end_row; ++row) {
        const Index end = end_of_row(p.entries, row, begin);
        p.has_terms[row] = end > begin;
        for (Index at = 0; at < p.length; at += width<double>) {
            const Index lanes = std::min(width<double>, p.length - at);
            // Only `best` is carried from term to term, and a NaN is looked for apart, so the chain is one maximum.
            V best = splat<V>(-infinity<double>);
            Ints<V> winner = Ints<V>{} + begin, first_nan = Ints<V>{} + count, entry = winner;
            for (Index k = begin; k < end; ++k, entry += 1) {
                const V term = widened(load(p.dense + columns[k] * p.length + at, lanes)) * (sign * p.values[k]);
                const Ints<V> if_nan = term != term ? entry : first_nan;
                first_nan = if_nan < first_nan ? if_nan : first_nan;
                winner = term > best ? entry : winner;
                best = term > best ? term : best;
            }
            winner = first_nan == count ? winner : first_nan;
            for (Index lane = 0, place = row * p.length + at; lane < lanes; ++lane, ++place) {
                p.winners[place] = end > begin ? winner[lane] : 0;
                p.sources[place] = columns[p.winners[place]];
            }
        }
        begin = end;
    }
}

template <class T>
void run(const ExtremeTerms<T>& p) {
    const int threads = threads_for(2 * double(p.entries.count + p.height) * cycles_per_entry<T>(p.length));
    parallel_ranges(p.height, threads, 1, [&](Index begin, Index end, int) { find_extremes(p, begin, end); });
}

template <class T>
void run(const GroupSoftmax<T>& p) {
    const Workspace<T> peak_memory(p.group_count);
    const Workspace<double> sums(p.group_count, 2);
    T* peaks = peak_memory.get();
    double *totals = sums.get(0), *pulls = sums.get(1);
    std::fill_n(peaks, p.group_count, -infinity<T>);
    std::fill_n(totals, p.group_count, 0), std::fill_n(pulls, p.group_count, 0);
    const auto each = [&](const auto& body) {
        for (Index k = 0; k < p.count; ++k) body(k, p.groups[k]);
    };
    each([&](Index k, Index group) { peaks[group] = std::max(peaks[group], p.values[k]); });
    each([&](Index k, Index group) { p.out[k] = p.values[k] - peaks[group]; });
    for_each_vector<T>(0, p.count,
                       [&](Index at, auto lanes) { store(p.out + at, exp(load(p.out + at, lanes)), lanes); });
    each([&](Index k, Index group) { totals[group] += p.out[k]; });
    if (p.takes_log && !p.gradient) {
        std::transform(totals, totals + p.group_count, totals, [](double total) { return std::log(total); });
        return each([&](Index k, Index group) { p.out[k] = T((p.values[k] - peaks[group]) - totals[group]); });
    }
    each([&](Index k, Index group) { p.out[k] = T(p.out[k] / totals[group]); });
    if (!p.gradient) return;
    each([&](Index k, Index group) { pulls[group] += double(p.gradient[k]) * (p.takes_log ? 1 : p.out[k]); });
    each([&](Index k, Index group) {
        p.out[k] = T(p.takes_log ? p.gradient[k] - p.out[k] * pulls[group] : p.out[k] * (p.gradient[k] - pulls[group]));
    });
}

void run(const SurveyIndices& p) {
    const Survey found = survey(p.indices, p.count, p.limit);
    p.are_inside = found.are_inside, p.are_sorted = found.are_sorted;
}

}  // namespace

EXPORT_PROBLEM(SurveyIndices)
EXPORT_KERNEL(SparseProduct)
EXPORT_KERNEL(SampledProduct)
EXPORT_KERNEL(ExtremeTerms)
EXPORT_KERNEL(GroupSoftmax)

}  // namespace pullback::ISA
