#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {
namespace {

// Each task owns a range of the table's rows and reads every index, so repeats add up in their given order.
template <class T>
void run(const AddRows<T>& p) {
    const double elements = double(p.tables) * double(p.count) * double(p.columns);
    const int threads = p.columns < width<T> ? 1 : threads_for(0.5 * elements);
    parallel_tasks(threads, threads, [&](Index task, int) {
        const Index begin = p.rows * task / threads, end = p.rows * (task + 1) / threads, columns = p.columns;
        for (Index table = 0; table < p.tables; ++table) {
            T* out = p.out + table * p.rows * columns;
            const T* values = p.values + table * p.count * columns;
            if (columns == 1) {
                for (Index i = 0; i < p.count; ++i) out[p.indices[i]] += values[i];
                continue;
            }
            for (Index i = 0; i < p.count; ++i) {
                const Index row = p.indices[i];
                if (begin <= row && row < end) add_run(out + row * columns, values + i * columns, columns);
            }
        }
    });
}

}  // namespace

EXPORT_KERNEL(AddRows)

}  // namespace pullback::ISA
