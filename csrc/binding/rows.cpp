// Reading, writing and accumulating the rows that index arrays select along adjacent axes.
#include <cstring>

#include "binding/call.h"

namespace pullback {
namespace {

// The broadcast shape of the arguments from `first` on, which must be int64 arrays that are not empty.
Sizes shape_of_indices(const Call& call, int first) {
    int ndim = 0;
    for (int i = first; i < call.count(); ++i) ndim = std::max(ndim, call.strided<int64_t>(i).ndim());
    Sizes shape;
    double elements = 1;
    for (int axis = -ndim; axis < 0; ++axis) {
        Index size = 1;
        for (int i = first; i < call.count(); ++i) {
            const Array index = Array::borrow(call[i]);
            if (index.ndim() < -axis || index.size(axis) == 1) continue;
            require(size == 1 || size == index.size(axis));
            size = index.size(axis);
        }
        shape.push(size);
        elements *= double(size);
    }
    require(elements < 0x1p59);
    return shape;
}

// Sees a contiguous array as [tables, rows, columns], where `rows` covers the indexed axes, and numbers the selected
// rows. The numbers are private, so no other thread can spoil them after their check.
class Selection {
  public:
    const Sizes spread;  // the shape of the indices
    const Index count;
    Index tables, rows, columns;
    Sizes shape;  // of what is selected

    // The arguments from `position` on index the axes from `axis` on.
    Selection(const Array& array, Index axis, const Call& call, int position)
        : spread(shape_of_indices(call, position)), count(product(spread)), numbers(count) {
        const Index indexed = call.count() - position;
        require(array.elements() > 0 && indexed > 0 && 0 <= axis && axis <= array.ndim() - indexed);
        const int first = int(axis), end = int(axis + indexed);
        tables = array.elements(0, first), rows = array.elements(first, end);
        columns = array.elements(end, array.ndim());
        shape.append(array.dims(), first);
        shape.append(spread.data(), spread.size());
        shape.append(array.dims() + end, array.ndim() - end);
        std::fill_n(numbers.get(), count, 0);
        for (int i = 0; i < indexed; ++i)
            add_axis(Array::borrow(call[position + i]), array.size(first + i), array.elements(first + i + 1, end));
    }

    const int64_t* get() const { return numbers.get(); }

  private:
    Workspace<int64_t> numbers;

    static Index product(const Sizes& sizes) {
        Index total = 1;
        for (int i = 0; i < sizes.size(); ++i) total *= sizes[i];
        return total;
    }

    // Adds `step` times an index into an axis of `length` to each number.
    void add_axis(const Array& index, Index length, Index step) {
        Sizes sizes, strides;
        for (int axis = -spread.size(); axis < 0; ++axis) {
            if (spread[spread.size() + axis] == 1) continue;
            sizes.push(spread[spread.size() + axis]);
            strides.push(index.ndim() < -axis ? 0 : index.stride(axis));
        }
        if (sizes.size() == 0) sizes.push(1), strides.push(0);
        const auto term = [length, step](int64_t value) {
            if (uint64_t(value) >= uint64_t(length)) {
                require(-length <= value && value < 0);
                value += length;
            }
            return value * step;
        };
        const auto walk = [&](const auto& walk, int axis, const int64_t* values, int64_t* target) -> int64_t* {
            const Index size = sizes[axis], stride = strides[axis];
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
        walk(walk, 0, index.data<int64_t>(), numbers.get());
    }
};

// Calls body(bytes), with the usual sizes as constants.
template <class Body>
void with_row_size(Index bytes, const Body& body) {
    if (bytes == 4) return body(std::integral_constant<Index, 4>());
    if (bytes == 8) return body(std::integral_constant<Index, 8>());
    body(bytes);
}

PyObject* take_rows(const Call& call) {
    if (!is_plain_array(call[0])) return decline();
    const Array given = Array::borrow(call[0]);
    const Selection chosen(given, call.integer(1), call, 2);
    if (!given.is_contiguous() && chosen.count < chosen.rows / 4) return decline();  // a copy would not pay
    const Array array = given.contiguous();
    Array result = Array::create(array.type(), chosen.shape);
    const Index row_bytes = chosen.columns * array.item_size(), count = chosen.count, total = chosen.tables * count;
    without_gil(double(result.elements()), [&] {
        const int threads = threads_for(double(total) * (2 + 0.1 * double(row_bytes)));
        parallel_ranges(total, threads, 1, [&](Index begin, Index end, int) {
            with_row_size(row_bytes, [&](auto bytes) {
                const int64_t* numbers = chosen.get();
                for (Index table = begin / count; table * count < end; ++table) {
                    const char* source = array.data<char>() + table * chosen.rows * bytes;
                    char* target = result.data<char>() + table * count * bytes;
                    const Index stop = std::min(count, end - table * count);
                    for (Index i = std::max<Index>(0, begin - table * count); i < stop; ++i)
                        std::memcpy(target + i * bytes, source + numbers[i] * bytes, bytes);
                }
            });
        });
    });
    return result.release();
}

// Among repeats, the last write stays.
PyObject* put_rows(const Call& call) {
    if (!is_plain_array(call[0]) || !is_plain_array(call[1])) return decline();
    const Array out = Array::borrow(call[0]), given = Array::borrow(call[1]);
    if (!out.is_contiguous() || !out.is_writable() || given.type() != out.type()) return decline();
    const Selection chosen(out, call.integer(2), call, 3);
    const bool is_single = given.ndim() == 0 && chosen.columns == 1;
    if (!is_single && !(given.shape() == chosen.shape)) return decline();
    const Array values = out.may_overlap(given) ? given.copy() : given.contiguous();
    without_gil(double(values.elements()), [&] {
        with_row_size(chosen.columns * out.item_size(), [&](auto bytes) {
            const int64_t* numbers = chosen.get();
            const char* source = values.data<char>();
            const Index count = chosen.count, step = is_single ? 0 : Index(bytes);
            for (Index table = 0; table < chosen.tables; ++table) {
                char* target = out.data<char>() + table * chosen.rows * bytes;
                for (Index i = 0; i < count; ++i, source += step)
                    std::memcpy(target + numbers[i] * bytes, source, bytes);
            }
        });
    });
    return none();
}

template <class T>
PyObject* add_rows(const Call& call) {
    const Array out = call.strided<T>(0), given = call.strided<T>(1);
    if (!out.is_contiguous() || !out.is_writable()) return decline();
    const Selection chosen(out, call.integer(2), call, 3);
    if (!(given.shape() == chosen.shape)) return decline();
    const Array values = out.may_overlap(given) ? given.copy() : given.contiguous();
    execute(AddRows<T>{chosen.tables, chosen.rows, chosen.columns, chosen.count, chosen.get(), values.data<T>(),
                       out.data<T>()},
            double(values.elements()));
    return none();
}

// Whether no later index selects the same place in an array of the given sizes.
PyObject* last_writes(const Call& call) {
    const Array written = Array::create(NPY_BOOL, call.shape(0));
    require(call.count() == written.ndim() + 1);
    const Selection chosen(written, 0, call, 1);
    Array wins = Array::create(NPY_BOOL, chosen.spread);
    bool *seen = written.data<bool>(), *result = wins.data<bool>();
    const int64_t* numbers = chosen.get();
    std::fill_n(seen, chosen.rows, false);
    for (Index i = chosen.count - 1; i >= 0; --i) result[i] = !std::exchange(seen[numbers[i]], true);
    return wins.release();
}

BIND(take_rows);
BIND(put_rows);
BIND_FLOATING(add_rows);
BIND(last_writes);

}  // namespace
}  // namespace pullback
