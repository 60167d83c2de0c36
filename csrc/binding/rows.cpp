// Reading and accumulating rows of a table by index.
#include <cstring>

#include "binding/call.h"

namespace pullback {
namespace {

// A private copy of the indices, wrapped into range, which no other thread can spoil after the check.
class RowIndices {
  public:
    const Index count;

    RowIndices(const Array& indices, Index rows) : count(indices.elements()), wrapped(count) {
        const Array given = indices.contiguous();
        for (Index i = 0; i < count; ++i) {
            const int64_t index = given.data<int64_t>()[i];
            require(-rows <= index && index < rows);
            wrapped.get()[i] = index < 0 ? index + rows : index;
        }
    }

    const int64_t* get() const { return wrapped.get(); }

  private:
    Workspace<int64_t> wrapped;
};

Sizes shape_of_rows(const Array& table, const Array& indices) {
    require(table.ndim() > 0);
    Sizes shape = indices.shape();
    shape.append(table.dims() + 1, table.ndim() - 1);
    return shape;
}

PyObject* take_rows(const Call& call) {
    call.expect(2);
    if (!is_plain_array(call[0]) || number_in(call[1]) != Number::int64) return decline();
    const Array table = Array::borrow(call[0]), indices = Array::borrow(call[1]);
    if (!table.is_contiguous()) return decline();
    Array result = Array::create(table.type(), shape_of_rows(table, indices));
    const RowIndices rows(indices, table.size(0));
    const Index row_bytes = table.elements(1, table.ndim()) * table.item_size();
    const char* source = table.data<char>();
    char* target = result.data<char>();
    without_gil(double(result.elements()), [&] {
        const int threads = threads_for(double(rows.count) * (5 + 0.1 * double(row_bytes)));
        parallel_ranges(rows.count, threads, 1, [&](Index begin, Index end, int) {
            const auto copy_rows = [&](auto bytes) {
                for (Index i = begin; i < end; ++i)
                    std::memcpy(target + i * bytes, source + rows.get()[i] * bytes, bytes);
            };
            if (row_bytes == 4) return copy_rows(std::integral_constant<Index, 4>());
            if (row_bytes == 8) return copy_rows(std::integral_constant<Index, 8>());
            copy_rows(row_bytes);
        });
    });
    return result.release();
}

template <class T>
PyObject* add_rows(const Call& call) {
    call.expect(3);
    const Array out = call.strided<T>(0), indices = call.strided<int64_t>(1);
    if (!out.is_contiguous() || !out.is_writable()) return decline();
    const Array given = call.contiguous<T>(2, shape_of_rows(out, indices));
    const Array values = out.may_overlap(given) ? given.copy() : given;
    const RowIndices rows(indices, out.size(0));
    execute(
        AddRows<T>{out.size(0), out.elements(1, out.ndim()), rows.count, rows.get(), values.data<T>(), out.data<T>()},
        double(values.elements()));
    return none();
}

BIND(take_rows);
BIND_FLOATING(add_rows);

}  // namespace
}  // namespace pullback
