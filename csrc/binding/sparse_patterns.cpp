// Sorting, merging and matching the entries of sparse tensors. _kernels/sparse.py describes each kernel.
#include <cstring>
#include <numeric>

#include "binding/sparse.h"

namespace pullback::sparse {
namespace {

// A stable sort by digits, from the lowest, of keys in [0, limit).
void sort_keys(Index count, Index limit, const int64_t* keys, int64_t* sorted, int64_t* order) {
    const bool is_sorted = check_indices(keys, count, limit);
    const int bits = 64 - __builtin_clzll(limit), widest = count < 2048 ? 6 : 11;
    const int passes = is_sorted ? 0 : int(ceil_div(bits, widest));
    const Workspace<int64_t> spare(passes ? count : 0, 2);
    int64_t *from[] = {sorted, order}, *to[] = {spare.get(0), spare.get(1)};
    if (passes % 2) std::swap(from, to);  // so that the last pass ends in the results
    std::copy_n(keys, count, from[0]);
    std::iota(from[1], from[1] + count, 0);
    for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
        const int digit = int(ceil_div(bits, passes)), shift = pass * digit;
        const int64_t mask = (1 << digit) - 1, *old_keys = from[0], *old_order = from[1];
        Index starts[1 << 11];
        std::fill_n(starts, mask + 1, 0);
        for (Index k = 0; k < count; ++k) ++starts[old_keys[k] >> shift & mask];
        std::exclusive_scan(starts, starts + mask + 1, starts, Index(0));
        for (Index k = 0; k < count; ++k) {
            const Index place = starts[old_keys[k] >> shift & mask]++;
            to[0][place] = old_keys[k], to[1][place] = old_order[k];
        }
    }
}

PyObject* sorted_keys(Planner& planner) {
    planner.expect(2);
    const Operand keys = list_at<int64_t>(planner, 0);
    const Index limit = planner.integer(1);
    require(limit > 0);
    const Operand sorted = planner.output_like(keys), order = planner.output_like(keys);
    return planner.run(keys.elements(), sort_keys, keys.size(0), limit, keys, sorted, order);
}

// Whether a table with a slot for each of `limit` keys is quicker than sorting or searching `count` of them.
bool suits_table(Index limit, Index count) { return limit <= 4 * count + 256; }

// `numbers` comes with the key of each entry. Both ways give the number of distinct keys.
Index number_by_table(Index count, Index limit, int64_t* numbers, int64_t* firsts) {
    const Workspace<int64_t> memory(limit);
    int64_t* table = memory.get();
    std::fill_n(table, limit, -1);
    for (Index k = count; k-- > 0;) table[numbers[k]] = k;
    Index total = 0;
    for (Index key = 0; key < limit && total < count; ++key) {
        firsts[total] = table[key];
        total += std::exchange(table[key], total) >= 0;
    }
    for (Index k = 0; k < count; ++k) numbers[k] = table[numbers[k]];
    return total;
}

Index number_by_sorting(Index count, Index limit, int64_t* numbers, int64_t* firsts) {
    const Workspace<int64_t> memory(count, 2);
    int64_t *sorted = memory.get(0), *order = memory.get(1);
    sort_keys(count, limit, numbers, sorted, order);
    Index total = 0;
    for (Index k = 0; k < count; ++k) {
        firsts[total] = order[k];
        total += k == 0 || sorted[k] != sorted[k - 1];
        numbers[order[k]] = total - 1;
    }
    return total;
}

// Whether `indices` has a row for each of `sizes`, and some columns.
bool has_entries_for(const Operand& indices, const Sizes& sizes) {
    return indices.type == NPY_INT64 && indices.ndim == 2 && indices.size(0) == sizes.size() && indices.elements() > 0;
}

void check_entries(const int64_t* indices, Index count, const Sizes& sizes) {
    for (int axis = 0; axis < sizes.size(); ++axis) check_indices(indices + axis * count, count, sizes[axis]);
}

PyObject* numbered_entries(Planner& planner) {
    planner.expect(2);
    const Operand given = planner.array(0);
    const Sizes sizes = planner.shape(1);
    if (!has_entries_for(given, sizes)) return decline();
    Index limit = 1;
    for (int axis = 0; axis < sizes.size(); ++axis) require(!__builtin_mul_overflow(limit, sizes[axis], &limit));
    const auto run = [](Index count, const Sizes& sizes, Index limit, const int64_t* indices, int64_t* numbers,
                        int64_t* firsts, int64_t* total) {
        check_entries(indices, count, sizes);
        parallel_ranges(count, threads_for(double(count) * sizes.size()), 8, [&](Index begin, Index end, int) {
            for (Index k = begin; k < end; ++k) {
                int64_t key = indices[k];
                for (int axis = 1; axis < sizes.size(); ++axis) key = key * sizes[axis] + indices[axis * count + k];
                numbers[k] = key;
            }
        });
        *total = (suits_table(limit, count) ? number_by_table : number_by_sorting)(count, limit, numbers, firsts);
        std::fill(firsts + *total, firsts + count, 0);
    };
    const Index count = given.size(1);
    const Operand numbers = planner.output(NPY_INT64, {count}), firsts = planner.output(NPY_INT64, {count});
    return planner.run(given.elements(), run, count, sizes, limit, planner.contiguous(given), numbers, firsts,
                       planner.output(NPY_INT64, {}));
}

void match_keys(Index left_count, Index right_count, Index limit, const int64_t* left, const int64_t* right,
                int64_t* starts, int64_t* offsets, int64_t* order) {
    const bool is_sorted = check_indices(left, left_count, limit);
    const bool has_table = suits_table(limit / (is_sorted ? 1 : 4), left_count + right_count);
    const Workspace<int64_t> keys(right_count), memory(has_table ? limit + 1 : 0);
    int64_t *sorted = keys.get(), *table = memory.get();
    sort_keys(right_count, limit, right, sorted, order);
    if (has_table) {
        std::fill_n(table, limit + 1, 0);
        for (Index j = 0; j < right_count; ++j) ++table[sorted[j] + 1];
        std::partial_sum(table, table + limit + 1, table);
    }
    offsets[0] = 0;
    for (Index i = 0, start = 0, end = 0; i < left_count; ++i) {
        if (has_table) {
            start = table[left[i]], end = table[left[i] + 1];
        } else if (!is_sorted) {
            const auto range = std::equal_range(sorted, sorted + right_count, left[i]);
            start = range.first - sorted, end = range.second - sorted;
        } else if (i == 0 || left[i] != left[i - 1]) {
            for (start = end; start < right_count && sorted[start] < left[i];) ++start;
            for (end = start; end < right_count && sorted[end] == left[i];) ++end;
        }
        starts[i] = start, offsets[i + 1] = offsets[i] + end - start;
    }
}

PyObject* matching_ranges(Planner& planner) {
    planner.expect(3);
    const Operand left = list_at<int64_t>(planner, 0), right = list_at<int64_t>(planner, 1);
    const Index limit = planner.integer(2);
    require(limit > 0);
    const Operand starts = planner.output_like(left), offsets = planner.output(NPY_INT64, {left.size(0) + 1});
    return planner.run(left.elements() + right.elements(), match_keys, left.size(0), right.size(0), limit, left, right,
                       starts, offsets, planner.output_like(right));
}

// Declines unless the offsets rise from 0 to `count`. Then calls body(first line, end line) on ranges that cover them.
template <class Body>
void for_line_ranges(const int64_t* offsets, Index lines, Index count, const Body& body) {
    require(offsets[0] == 0 && offsets[lines] == count && check_indices(offsets, lines + 1, count + 1));
    parallel_ranges(lines, threads_for(double(2 * count + 4 * lines)), 1,
                    [&](Index begin, Index end, int) { body(begin, end); });
}

// A block may run on into the later lines of the range, which then overwrite it, so that a short line needs no loop.
void number_lines(const int64_t* offsets, Index begin, Index end, int64_t* lines) {
    constexpr Index block = 16;
    for (Index line = begin; line < end; ++line) {
        Index k = offsets[line];
        for (; k < offsets[line + 1] && k + block <= offsets[end]; k += block) {
            UNROLLED_FOR (Index at = 0; at < block; at += 2) {
                const int64_t __attribute__((vector_size(16))) pair{line, line};
                std::memcpy(lines + k + at, &pair, sizeof pair);
            }
        }
        for (; k < offsets[line + 1]; ++k) lines[k] = line;
    }
}

PyObject* expanded_ranges(Planner& planner) {
    planner.expect(4);
    const Operand starts = list_at<int64_t>(planner, 0), order = list_at<int64_t>(planner, 2);
    const Operand offsets = list_at<int64_t>(planner, 1, starts.size(0) + 1);
    const Index count = planner.integer(3);
    require(count >= 0);
    const auto run = [](Index lines, Index known, Index count, const int64_t* starts, const int64_t* offsets,
                        const int64_t* order, int64_t* lefts, int64_t* rights) {
        check_indices(starts, lines, known + 1);
        check_indices(offsets, lines + 1, count + 1);
        for (Index i = 0; i < lines; ++i) require(offsets[i + 1] - offsets[i] <= known - starts[i]);
        for_line_ranges(offsets, lines, count, [=](Index begin, Index end) {
            number_lines(offsets, begin, end, lefts);
            for (Index i = begin; i < end; ++i)
                std::copy_n(order + starts[i], offsets[i + 1] - offsets[i], rights + offsets[i]);
        });
    };
    const Operand lefts = planner.output(NPY_INT64, {count}), rights = planner.output(NPY_INT64, {count});
    return planner.run(count, run, starts.size(0), order.size(0), count, starts, offsets, order, lefts, rights);
}

PyObject* decompressed_indices(Planner& planner) {
    planner.expect(5);
    const Operand offsets = list_at<int64_t>(planner, 0), plain = list_at<int64_t>(planner, 1);
    const Index axis = planner.integer(2), limit = planner.integer(3), count = plain.size(0);
    require(offsets.size(0) > 0 && (axis == 0 || axis == 1) && limit >= 0);
    const auto run = [](Index lines, Index count, Index axis, Index limit, const int64_t* offsets, const int64_t* plain,
                        int64_t* indices) {
        std::atomic<bool> is_valid{true};
        for_line_ranges(offsets, lines, count, [&](Index begin, Index end) {
            const Index first = offsets[begin], share = offsets[end] - first;
            bool are_inside, are_sorted;
            compute(SurveyIndices{plain + first, share, limit, are_inside, are_sorted});
            if (!are_inside) is_valid = false;
            std::copy_n(plain + first, share, indices + (1 - axis) * count + first);
            number_lines(offsets, begin, end, indices + axis * count);
        });
        require(is_valid);
    };
    return planner.run(count, run, offsets.size(0) - 1, count, axis, limit, offsets, plain,
                       planner.output(NPY_INT64, {2, count}));
}

PyObject* checked_indices(Planner& planner) {
    planner.expect(3);
    const Operand given = planner.array(0);
    const Sizes sizes = planner.shape(1);
    if (!has_entries_for(given, sizes)) return decline();
    const auto run = [](const Copy& copy, Index count, const Sizes& sizes, const char* given, int64_t* indices) {
        copy.run(reinterpret_cast<char*>(indices), given);
        check_entries(indices, count, sizes);
    };
    const Operand indices = planner.output_like(given);
    return planner.run(given.elements(), run, Copy(indices, given), given.size(1), sizes, given, indices);
}

BIND(checked_indices);
BIND(sorted_keys);
BIND(numbered_entries);
BIND(matching_ranges);
BIND(expanded_ranges);
BIND(decompressed_indices);

}  // namespace
}  // namespace pullback::sparse
