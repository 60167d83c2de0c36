// Products with a sparse matrix, which is a list of entries in any order. The binding has checked their indices.
#pragma once

#include "kernels/problems.h"

namespace pullback {

struct SparseEntries {
    Index count;
    const int64_t *rows, *columns;
};

// Whether all the indices are in [0, limit), and whether they never fall.
struct SurveyIndices {
    const int64_t* indices;
    Index count, limit;
    bool &are_inside, &are_sorted;
};

// out[rows[k]] += values[k] * dense[columns[k]], from zeros and in the order of k.
template <class T>
struct SparseProduct {
    SparseEntries entries;
    Index height, depth, length;  // `out` is height by length, and `dense` is depth by length
    const T *values, *dense;
    T* out;
    bool& is_valid;  // whether the indices are in range, which this kernel checks itself
};

// out[k] = dot(left[rows[k]], right[columns[k]])
template <class T>
struct SampledProduct {
    SparseEntries entries;
    Index length;
    const T *left, *right;
    T* out;
};

// For each element of a product, the entry whose term is largest or smallest, and that entry's column. The entries are
// sorted by row. The first of equal terms wins, and so does the first NaN. A row without entries gets zeros.
template <class T>
struct ExtremeTerms {
    SparseEntries entries;
    bool is_maximum;
    Index height, length;
    const T *values, *dense;
    int64_t *winners, *sources;
    bool* has_terms;  // for each row
};

// The softmax within each group of values. Given the `gradient` of that, the gradient of the values instead.
template <class T>
struct GroupSoftmax {
    Index count, group_count;
    bool takes_log;
    const int64_t* groups;
    const T *values, *gradient;
    T* out;
};

}  // namespace pullback
