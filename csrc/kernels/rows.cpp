#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {
namespace {

// Each task owns a range of the table's rows and reads every index, so repeats add up in their given order.
template <class T>
void run(const AddRows<T>& p) {
    const int threads = p.columns < width<T> ? 1 : threads_for(0.5 * double(p.count) * double(p.columns));
    parallel_tasks(threads, threads, [&](Index task, int) {
        const Index begin = p.rows * task / threads, end = p.rows * (task + 1) / threads, columns = p.columns;
        for (Index i = 0; i < p.count; ++i) {
            const Index row = p.indices[i];
            if (row < begin || row >= end) continue;
            if (columns == 1) {
                p.out[row] += p.values[i];
            } else {
                add_run(p.out + row * columns, p.values + i * columns, columns);
            }
        }
    });
}

}  // namespace

EXPORT_KERNEL(AddRows)

}  // namespace pullback::ISA
