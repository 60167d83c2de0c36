// What the bindings of sparse tensors share.
#pragma once

#include "binding/planner.h"
#include "kernels/sparse.h"

namespace pullback::sparse {

// Declines if an index is not in [0, limit). Gives whether the indices never fall.
inline bool check_indices(const int64_t* indices, Index count, Index limit) {
    bool are_inside = true, are_sorted = true;
    if (count > 0) compute(SurveyIndices{indices, count, limit, are_inside, are_sorted});
    require(are_inside);
    return are_sorted;
}

// A contiguous vector. It may be empty, since a sparse tensor often stores nothing.
template <class T>
Operand list_at(Planner& planner, int position) {
    const Operand list = planner.array(position);
    require(list.type == type_of<T> && list.ndim == 1);
    return list.elements() ? planner.contiguous(list) : list;
}

template <class T>
Operand list_at(Planner& planner, int position, Index count) {
    const Operand list = list_at<T>(planner, position);
    require(list.size(0) == count);
    return list;
}

}  // namespace pullback::sparse
