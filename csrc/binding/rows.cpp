// Reading, writing and accumulating the rows that index arrays select along adjacent axes.
#include <cstring>

#include "binding/planner.h"

namespace pullback {
namespace {

// The broadcast shape of the arguments from `first` on, which must be int64 arrays that are not empty.
Sizes shape_of_indices(Planner& planner, int first) {
    int ndim = 0;
    for (int i = first; i < planner.count(); ++i) ndim = std::max(ndim, planner.strided<int64_t>(i).ndim);
    Sizes shape;
    double elements = 1;
    for (int axis = -ndim; axis < 0; ++axis) {
        Index size = 1;
        for (int i = first; i < planner.count(); ++i) {
            const Operand index = planner.array(i);
            if (index.ndim < -axis || index.size(axis) == 1) continue;
            require(size == 1 || size == index.size(axis));
            size = index.size(axis);
        }
        shape.push(size);
        elements *= double(size);
    }
    require(elements < 0x1p59);
    return shape;
}

// Sees a contiguous array as [tables, rows, columns], where `rows` covers the indexed axes.
class Selection {
  public:
    const Sizes index_shape;
    Index count = 1;  // of the selected rows in each table
    Index tables, rows, columns;
    Sizes shape;  // of what is selected

    // The arguments from `position` on index the axes from `axis` on.
    Selection(const Layout& array, Index axis, Planner& planner, int position)
        : index_shape(shape_of_indices(planner, position)) {
        const Index indexed = planner.count() - position;
        require(array.elements() > 0 && indexed > 0 && 0 <= axis && axis <= array.ndim - indexed);
        const int first = int(axis), end = int(axis + indexed);
        tables = array.elements(0, first), rows = array.elements(first, end);
        columns = array.elements(end, array.ndim);
        shape.append(array.dims, first);
        shape.append(index_shape.data(), index_shape.size());
        shape.append(array.dims + end, array.ndim - end);
        lengths.append(array.dims + first, end - first);
        for (int dim = 0; dim < index_shape.size(); ++dim) {
            if (index_shape[dim] != 1) sizes.push(index_shape[dim]);
            count *= index_shape[dim];
        }
        for (int i = position; i < planner.count(); ++i) {
            const Operand index = planner.array(i);
            for (int dim = -index_shape.size(); dim < 0; ++dim) {
                if (index_shape[index_shape.size() + dim] != 1) strides.push(index.ndim < -dim ? 0 : index.stride(dim));
            }
            if (count == 1) strides.push(0);
        }
        if (count == 1) sizes.push(1);
    }

    // Gives each selected row its number in a table, and declines if an index is out of range.
    void number_rows(char* const* indices, int64_t* numbers) const {
        std::memset(numbers, 0, count * sizeof *numbers);
        Index step = 1;
        for (int i = lengths.size() - 1; i >= 0; step *= lengths[i--]) {
            add_axis(Address{indices[i]}, strides.data() + i * sizes.size(), lengths[i], step, numbers);
        }
    }

  private:
    Sizes lengths;  // of the indexed axes
    Sizes sizes;    // `index_shape` without its ones
    Sizes strides;  // of each index in turn, along `sizes`

    // Adds `step` times an index into an axis of `length` to each number.
    void add_axis(const int64_t* index, const Index* index_strides, Index length, Index step, int64_t* numbers) const {
        const auto term = [length, step](int64_t value) {
            if (uint64_t(value) >= uint64_t(length)) {
                require(-length <= value && value < 0);
                value += length;
            }
            return value * step;
        };
        const auto walk = [&](const auto& walk, int axis, const int64_t* values, int64_t* target) -> int64_t* {
            const Index size = sizes[axis], stride = index_strides[axis];
            if (axis + 1 < sizes.size()) {
                for (Index i = 0; i < size; ++i) target = walk(walk, axis + 1, values + i * stride, target);
                return target;
            }
            if (stride == 0) {
                const int64_t shared = term(*values);
                for (Index i = 0; i < size; ++i) target[i] += shared;
            } else {
                for (Index i = 0; i < size; ++i) target[i] += term(values[i * stride]);
            }
            return target + size;
        };
        walk(walk, 0, index, numbers);
    }
};

// The numbers are private to one run, so no other thread can spoil them after their check.
struct RowNumbers : Workspace<int64_t> {
    RowNumbers(const Selection& chosen, char* const* indices) : Workspace(chosen.count) {
        chosen.number_rows(indices, get());
    }
};

// Calls body(bytes), with the usual sizes as constants.
template <class Body>
void with_row_size(Index bytes, const Body& body) {
    if (bytes == 1) return body(std::integral_constant<Index, 1>());
    if (bytes == 2) return body(std::integral_constant<Index, 2>());
    if (bytes == 4) return body(std::integral_constant<Index, 4>());
    if (bytes == 8) return body(std::integral_constant<Index, 8>());
    if (bytes == 12) return body(std::integral_constant<Index, 12>());
    body(bytes);
}

void read_rows(const Selection& chosen, char* const* indices, Index row_bytes, const char* array, char* result) {
    const RowNumbers selected(chosen, indices);
    const Index count = chosen.count, total = chosen.tables * count;
    parallel_ranges(total, threads_for(double(total) * (2 + 0.1 * double(row_bytes))), 1,
                    [&](Index begin, Index end, int) {
                        with_row_size(row_bytes, [&](auto bytes) {
                            const int64_t* numbers = selected.get();
                            for (Index table = begin / count; table * count < end; ++table) {
                                const char* source = array + table * chosen.rows * bytes;
                                char* target = result + table * count * bytes;
                                const Index stop = std::min(count, end - table * count);
                                for (Index i = std::max<Index>(0, begin - table * count); i < stop; ++i)
                                    std::memcpy(target + i * bytes, source + numbers[i] * bytes, bytes);
                            }
                        });
                    });
}

PyObject* take_rows(Planner& planner) {
    const Operand given = planner.array(0);
    if (!given || planner.array(2).elements() == 0) return decline();
    const Selection chosen(given, planner.integer(1), planner, 2);
    const bool is_worth_a_copy = given.elements() <= 4096 || chosen.count >= chosen.rows / 4;
    if (!given.is_contiguous() && !is_worth_a_copy) return decline();
    const Operand array = planner.contiguous(given), result = planner.output(array.type, chosen.shape);
    const Index row_bytes = chosen.columns * array.item_size;
    return planner.run(result.elements(), read_rows, chosen, ArgumentsFrom{2}, row_bytes, array, result);
}

// `given`, or a copy of it, as a contiguous array of `shape` that is apart from `array`.
Operand spread(Planner& planner, const Operand& given, const Sizes& shape, const Operand& array) {
    const bool is_ready = given.shape() == shape && given.is_contiguous() && !planner.may_overlap(array, given);
    return is_ready ? given : planner.copy(given, shape);
}

// Among repeats, the last write stays. If `is_single`, every row gets the same value.
void write_rows(const Selection& chosen, char* const* indices, Index row_bytes, bool is_single, const char* values,
                char* array) {
    const RowNumbers selected(chosen, indices);
    with_row_size(row_bytes, [&](auto bytes) {
        const int64_t* numbers = selected.get();
        const char* source = values;
        const Index count = chosen.count, step = is_single ? 0 : Index(bytes);
        for (Index table = 0; table < chosen.tables; ++table) {
            char* target = array + table * chosen.rows * bytes;
            for (Index i = 0; i < count; ++i, source += step) std::memcpy(target + numbers[i] * bytes, source, bytes);
        }
    });
}

PyObject* put_rows(Planner& planner) {
    const Operand array = planner.array(0), given = planner.array(1);
    if (!array.is_contiguous() || !array.is_writable() || !given || given.type != array.type) return decline();
    const Selection chosen(array, planner.integer(2), planner, 3);
    const int row_rank = array.ndim - int(planner.integer(2)) - (planner.count() - 3);
    const bool is_single = given.ndim <= row_rank;
    const Sizes shape = is_single ? Sizes(array.dims + array.ndim - row_rank, row_rank) : chosen.shape;
    const Operand values = spread(planner, given, shape, array);
    const Index row_bytes = chosen.columns * array.item_size;
    return planner.run(double(chosen.tables * chosen.count * chosen.columns), write_rows, chosen, ArgumentsFrom{3},
                       row_bytes, is_single, values, array);
}

template <class T>
PyObject* add_rows(Planner& planner) {
    const Operand array = planner.strided<T>(0), given = planner.strided<T>(1);
    if (!array.is_contiguous() || !array.is_writable()) return decline();
    const Selection chosen(array, planner.integer(2), planner, 3);
    const Operand values = spread(planner, given, chosen.shape, array);
    const auto run = [](const Selection& chosen, char* const* indices, const T* values, T* array) {
        const RowNumbers selected(chosen, indices);
        if constexpr (std::is_floating_point_v<T>) {
            compute(
                AddRows<T>{chosen.tables, chosen.rows, chosen.columns, chosen.count, selected.get(), values, array});
        } else {
            for (T* end = array + chosen.tables * chosen.rows * chosen.columns; array < end;
                 array += chosen.rows * chosen.columns) {
                for (Index i = 0; i < chosen.count; ++i) {
                    T* row = array + selected.get()[i] * chosen.columns;
                    for (Index j = 0; j < chosen.columns; ++j) row[j] = T(uint64_t(row[j]) + uint64_t(*values++));
                }
            }
        }
    };
    return planner.run(values.elements(), run, chosen, ArgumentsFrom{3}, values, array);
}

// 16-bit floats are summed in a float32 copy of the table. The reference copies only the rows, which suits a long one.
PyObject* add_narrow_rows(Planner& planner) {
    const Operand array = planner.array(0), given = planner.array(1);
    if (!array.is_writable() || !given || given.type != array.type) return decline();
    const Selection chosen(array, planner.integer(2), planner, 3);
    if (!(given.shape() == chosen.shape) || (chosen.rows > 32 * chosen.count && array.elements() > 1 << 16))
        return decline();
    const Operand values = planner.converted(given, NPY_FLOAT32), sums = planner.converted(array, NPY_FLOAT32);
    const auto run = [](const Selection& chosen, char* const* indices, const float* values, float* sums,
                        const Copy& rounding, char* array) {
        const RowNumbers selected(chosen, indices);
        compute(AddRows<float>{chosen.tables, chosen.rows, chosen.columns, chosen.count, selected.get(), values, sums});
        rounding.run(array, reinterpret_cast<char*>(sums));
    };
    return planner.run(sums.elements() + values.elements(), run, chosen, ArgumentsFrom{3}, values, sums,
                       Copy(array, sums), array);
}

PyObject* add_rows_by_dtype(Planner& planner) {
    const int type = plain_type_of(planner[0]);
    if (type == NPY_HALF || type == bfloat16_type) return add_narrow_rows(planner);
    return type == NPY_INT64 ? add_rows<int64_t>(planner) : by_dtype<add_rows<float>, add_rows<double>>(planner);
}

// Whether no later index selects the same place in an array of the given sizes.
PyObject* last_writes(Planner& planner) {
    const Operand seen = planner.scratch(NPY_BOOL, planner.shape(0));
    planner.expect(seen.ndim + 1);
    const Selection chosen(seen, 0, planner, 1);
    const auto run = [](const Selection& chosen, char* const* indices, bool* seen, bool* is_last) {
        const RowNumbers selected(chosen, indices);
        std::memset(seen, false, chosen.rows);
        for (Index i = chosen.count - 1; i >= 0; --i) is_last[i] = !std::exchange(seen[selected.get()[i]], true);
    };
    return planner.run(chosen.count, run, chosen, ArgumentsFrom{1}, seen, planner.output(NPY_BOOL, chosen.index_shape));
}

BIND(take_rows);
BIND(put_rows);
BIND_AS(add_rows, add_rows_by_dtype);
BIND(last_writes);

}  // namespace
}  // namespace pullback
