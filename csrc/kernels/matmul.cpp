// A product is cut into blocks of c, one per task. A task packs each panel of b just before it sweeps its rows over it,
// so threads share no workspace and meet at no barrier.
//
// The old c and the bias are added only to the finished product, so `out += a b` has the bits of `out + (a b)`.
#include "kernels/matmul.h"

#include <cmath>
#include <cstdlib>

namespace pullback::ISA {
namespace {

constexpr Index max_block_rows = 384;
template <class T>
constexpr Index max_block_columns = 4096 / sizeof(T);

// Operands of this size in all are likely to be near the core already.
constexpr double cache_bytes = 1 << 20;

// A small product has its scratch on the stack.
template <class T>
constexpr Index small_scratch = (20 << 10) / sizeof(T);

template <class T>
bool reads_b_in_place(const Product<T>& p) {
    const Index row_bytes = std::abs(p.b.row_stride) * sizeof(T);
    return p.b.column_stride == 1 &&
           (p.m <= 6 * tile_rows || row_bytes <= panel_width<T> * Index(sizeof(T)) || row_bytes * p.k <= (32 << 10));
}

// Copying a pays if several panels reread it and it lies so that the cache holds it badly.
template <class T>
bool packs_a(const Product<T>& p) {
    if (p.n <= panel_width<T> || p.m * p.k * sizeof(T) <= (32 << 10)) return false;
    if (p.a.column_stride != 1) return std::abs(p.a.column_stride) * sizeof(T) >= 512;
    return p.n > 2 * panel_width<T> && p.a.row_stride * sizeof(T) % 4096 == 0;
}

template <class T>
double transpose_cycles(Index rows, Index columns) {
    return double(ceil_div(rows, width<T>)) * double(round_up(columns, width<T>)) * 4;
}

template <class T>
INLINE double panel_cycles(const Product<T>& p) {
    const double vectors = double(ceil_div(p.n, width<T>)), m = double(p.m), k = double(p.k);
    const double latency_bound = 4.0 * double(ceil_div(p.m, tile_rows)) * double(ceil_div(p.n, panel_width<T>));
    double cycles = k * std::max(m * vectors / 2, latency_bound) + m * vectors + 4 * latency_bound;
    if (p.b.column_stride == 1) {
        cycles += k * vectors;
    } else {
        cycles += p.b.row_stride == 1 ? transpose_cycles<T>(p.k, p.n) : k * double(p.n);
    }
    return packs_a(p) && p.a.column_stride != 1 ? cycles + transpose_cycles<T>(p.m, p.k) : cycles;
}

// Which axis of the product the vector lanes run along.
enum class Lanes { columns, rows, depth };

struct Method {
    Lanes lanes;
    double cycles;
};

template <class T>
Method choose_method(const Product<T>& p) {
    Method best{Lanes::columns, panel_cycles(p)};
    const double along_rows = panel_cycles(transposed(p)) + transpose_cycles<T>(p.m, p.n) + 100;
    if (along_rows < 0.95 * best.cycles) best = {Lanes::rows, along_rows};
    if (p.a.column_stride == 1 && p.b.row_stride == 1) {
        const double along_depth = double(p.m) * double(p.n) * (double(ceil_div(p.k, width<T>)) + 6);
        if (along_depth < best.cycles) best = {Lanes::depth, along_depth};
    }
    return best;
}

// Moves a finished product from a buffer to p.c.
template <class T>
void deposit(const Product<T>& p, const T* buffer, Index pitch) {
    for (Index row = 0; row < p.m; ++row, buffer += pitch) {
        T* c = p.c.at(row, 0);
        for_each_vector<T>(0, p.n, [&](Index at, auto lanes) {
            Vec<T> sum = load(buffer + at, lanes);
            if (p.accumulate) sum += load(c + at, lanes);
            if (p.bias) sum += load(p.bias + at, lanes);
            store(c + at, sum, lanes);
        });
    }
}

// The panel of b whose corner is at step `k` and `column`, or past the last column, the first of the next `depth`
// steps.
template <class T>
Upcoming<T> upcoming_panel(const Product<T>& p, Index k, Index column, Index depth) {
    if (column == p.n) k += depth, column = 0;
    if (k >= p.k) return {};
    const Index steps = std::min(depth, p.k - k), columns = std::min(panel_width<T>, p.n - column);
    if (p.b.column_stride == 1) return {false, p.b.at(k, column), steps, columns, p.b.row_stride};
    if (p.b.row_stride == 1) return {false, p.b.at(k, column), columns, steps, p.b.column_stride};
    return {};
}

template <class T>
void multiply_panels(const Product<T>& p, T* packed_b, T* packed_a, bool is_cached) {
    // A shallow product is bound by writing c, which is fastest a few whole rows at a time.
    if (p.k <= 8 && p.m > 2 * tile_rows && p.n > 4 * panel_width<T> && p.b.column_stride == 1) {
        for (Index row = 0; row < p.m; row += tile_rows) {
            multiply_panels<T>(block_of(p, row, tile_rows, 0, p.n), packed_b, nullptr, is_cached);
        }
        return;
    }
    const bool in_place = reads_b_in_place(p);
    // With few rows, b is read once; short steps walk it nearly in the order of memory.
    const bool streams_b = in_place && p.m <= tile_rows && p.n > 4 * panel_width<T> && p.k <= 16 * max_depth;
    const Index depth = p.k <= max_depth ? p.k : streams_b ? 8 : even_piece(p.k, max_depth, width<T>);
    const bool prefetches = !is_cached && p.m > 2 * tile_rows && (p.k > 64 || p.n > 2 * panel_width<T>);
    for (Index k = 0; k < p.k; k += depth) {
        const Index steps = std::min(depth, p.k - k);
        Matrix<const T> a = p.a.from(0, k);
        if (packed_a) {
            pack_matrix(packed_a, spread_pitch<T>(depth), a, p.m, steps);
            a = {packed_a, spread_pitch<T>(depth), 1};
        }
        for (Index column = 0, columns; column < p.n; column += columns) {
            columns = std::min(panel_width<T>, p.n - column);
            if (in_place && columns == panel_width<T>) columns *= (p.n - column) / panel_width<T>;
            Matrix<const T> b = p.b.from(k, column);
            // A last vector that is not full may read on into the rows of b that follow this piece.
            const bool is_readable = columns % width<T> == 0 || (p.k - k - steps) * b.row_stride >= width<T>;
            if (!in_place || !is_readable) {
                pack_matrix(packed_b, round_up(columns, width<T>), b, steps, columns);
                b = {packed_b, round_up(columns, width<T>), 1};
            }
            const T* bias = p.bias && k + steps == p.k ? p.bias + column : nullptr;
            Upcoming<T> upcoming =
                prefetches && !in_place ? upcoming_panel(p, k, column + columns, depth) : Upcoming<T>{};
            upcoming.rows_of_a = column == 0 && !packed_a && a.column_stride == 1;
            multiply_panel<T>({p.m, columns, steps, a.data, a.row_stride, a.column_stride, b.data, b.row_stride,
                               p.c.at(0, column), p.c.row_stride, p.accumulate || k > 0, p.holds_pairs, bias,
                               prefetches ? &upcoming : nullptr});
        }
    }
}

// How one product, or each of a batch, is cut into tasks, and the scratch that a task needs.
template <class T>
class Plan {
  public:
    Index rows, columns, depth;  // of a block
    Index row_blocks = 1, column_blocks = 1, depth_blocks = 1;

    Plan(const Product<T>& p, Lanes lanes, Index wanted_tasks, Index entries)
        : rows(p.m), columns(p.n), depth(p.k), lanes(lanes) {
        is_cached =
            double(entries) * (double(p.k) * double(p.m + p.n) + double(p.m) * double(p.n)) * sizeof(T) <= cache_bytes;
        if (entries == 1 && wanted_tasks > 1 && p.k >= 2 * max_depth && p.k >= 4 * std::max(p.m, p.n)) {
            depth = round_up(ceil_div(p.k, std::min(wanted_tasks, p.k / max_depth)), width<T>);
            depth_blocks = ceil_div(p.k, depth);
            wanted_tasks = ceil_div(wanted_tasks, depth_blocks);
        }
        if (lanes == Lanes::rows) {
            cut(columns, rows, wanted_tasks);
        } else {
            cut(rows, columns, wanted_tasks);
        }
        if (rows < p.m) row_blocks = ceil_div(p.m, rows);
        if (columns < p.n) column_blocks = ceil_div(p.n, columns);
        if (lanes == Lanes::depth) return;

        Product<T> swept = block_of(p, 0, rows, 0, columns);
        if (lanes == Lanes::rows) swept = transposed(swept);
        const Index steps = std::min(depth, max_depth);
        b_size = steps * std::min(panel_width<T>, round_up(swept.n, width<T>));
        a_size = packs_a(swept) ? swept.m * (round_up(steps, width<T>) + 64 / sizeof(T)) : 0;
        if (lanes == Lanes::rows) transposed_size = columns * spread_pitch<T>(rows);
        if (p.accumulate && (lanes == Lanes::rows || p.k > max_depth)) result_size = rows * spread_pitch<T>(columns);
    }

    Index scratch_size() const { return b_size + a_size + transposed_size + result_size; }

    void multiply(const Product<T>& p, T* scratch) const {
        if (lanes == Lanes::depth) return multiply_along_depth(p);
        if (!p.accumulate || result_size == 0) return multiply_in_place(p, scratch);
        const Matrix<T> result{scratch + scratch_size() - result_size, spread_pitch<T>(p.n), 1};
        multiply_in_place({p.m, p.n, p.k, p.a, p.b, result, p.holds_pairs}, scratch);
        deposit(p, result.data, result.row_stride);
    }

  private:
    Lanes lanes;
    bool is_cached;
    Index b_size = 0, a_size = 0, transposed_size = 0, result_size = 0;

    // `swept` is the side that tiles step down, and `wide` the side that panels divide.
    static void cut(Index& swept, Index& wide, Index wanted_tasks) {
        if (wanted_tasks == 1 && swept <= max_block_rows && wide <= max_block_columns<T>) return;
        Index down = ceil_div(swept, max_block_rows), across = ceil_div(wide, max_block_columns<T>);
        // A few tasks must also divide evenly among the threads.
        while (down * across < 4 * wanted_tasks && down * across % wanted_tasks != 0) {
            const bool can_cut_down = swept / down >= 2 * tile_rows, can_cut_across = wide > across * panel_width<T>;
            if (can_cut_down && (swept / down > wide / across || !can_cut_across)) {
                ++down;
            } else if (can_cut_across) {
                ++across;
            } else {
                break;
            }
        }
        swept = std::min(swept, round_up(ceil_div(swept, down), 2));
        wide = std::min(wide, round_up(ceil_div(wide, across), panel_width<T>));
    }

    static void add_bias(const Product<T>& p) {
        if (!p.bias) return;
        if (p.n >= width<T>) {
            for (Index row = 0; row < p.m; ++row) add_run(p.c.at(row, 0), p.bias, p.n);
            return;
        }
        // A vector would overlap the row just stored, and wait for it.
        for (Index column = 0; column < p.n; ++column) {
            const T bias = p.bias[column];
            for (Index row = 0; row < p.m; ++row) *p.c.at(row, column) += bias;
        }
    }

    static void multiply_along_depth(const Product<T>& p) {
        const Product<T> wide = p.m > p.n ? transposed(p) : p;
        multiply_dots<T>({wide.m, wide.n, p.k, wide.a.data, wide.a.row_stride, wide.b.data, wide.b.column_stride,
                          wide.c, p.accumulate, p.holds_pairs});
        add_bias(p);
    }

    void multiply_in_place(const Product<T>& p, T* scratch) const {
        T* packed_a = a_size ? scratch + b_size : nullptr;
        if (lanes == Lanes::columns) return multiply_panels(p, scratch, packed_a, is_cached);
        Product<T> swapped = transposed(p);
        swapped.c = {scratch + b_size + a_size, spread_pitch<T>(p.m), 1};
        multiply_panels(swapped, scratch, packed_a, is_cached);
        if (p.n == 1 && p.c.row_stride == 1) {
            copy_run(p.c.data, swapped.c.data, p.m);
        } else {
            copy_matrix<T>(p.c.data, p.c.row_stride, swapped.c.transposed(), p.m, p.n);
        }
        add_bias(p);
    }
};

// For a batch of products of a few multiplications each, where a tile would cost more to set up than to run.
template <class T>
void multiply_by_elements(const Matmul<T>& problem, Index entries) {
    parallel_ranges(entries, threads_for(50 * double(entries)), 1, [&](Index begin, Index end, int) {
        const BatchAxis axis = problem.batch[problem.batch_dims - 1];
        Product<T> p;
        for (Index entry = begin, left = 0; entry < end; ++entry, --left) {
            if (left == 0) {
                p = batch_entry(problem, problem.first, entry), left = axis.size - entry % axis.size;
            } else {
                p.a.data += axis.a_stride, p.b.data += axis.b_stride, p.c.data += axis.c_stride;
            }
            for (Index i = 0; i < p.m; ++i) {
                for (Index j = 0; j < p.n; ++j) {
                    T sum = 0;
                    for (Index k = 0; k < p.k; ++k) {
                        const T a = *p.a.at(i, k), b = *p.b.at(k, j);
                        sum = has_fused_multiply_add ? std::fma(a, b, sum) : a * b + sum;
                    }
                    if (p.accumulate) sum += *p.c.at(i, j);
                    *p.c.at(i, j) = p.bias ? sum + p.bias[j] : sum;
                }
            }
        }
    });
}

template <class T>
void multiply_split_depth(const Product<T>& p, const Plan<T>& plan, int threads) {
    const Workspace<T> scratch(plan.scratch_size(), threads), partials(p.m * p.n, plan.depth_blocks);
    const Index blocks = plan.row_blocks * plan.column_blocks;
    parallel_tasks(plan.depth_blocks * blocks, threads, [&](Index task, int slot) {
        const Index part = task / blocks, block = task % blocks, k = part * plan.depth;
        const Product<T> partial{p.m,
                                 p.n,
                                 std::min(plan.depth, p.k - k),
                                 p.a.from(0, k),
                                 p.b.from(k, 0),
                                 {partials.get(part), p.n, 1},
                                 p.holds_pairs};
        const Index row = block / plan.column_blocks * plan.rows, column = block % plan.column_blocks * plan.columns;
        plan.multiply(block_of(partial, row, plan.rows, column, plan.columns), scratch.get(slot));
    });
    parallel_ranges(p.m, threads_for(0.3 * p.m * p.n * plan.depth_blocks), 1, [&](Index begin, Index end, int) {
        T* total = partials.get() + begin * p.n;
        for (Index part = 1; part < plan.depth_blocks; ++part) {
            add_run(total, partials.get(part) + begin * p.n, (end - begin) * p.n);
        }
        deposit(block_of(p, begin, end - begin, 0, p.n), total, p.n);
    });
}

}  // namespace

template <class T>
void multiply_block(const Product<T>& product, T* scratch) {
    multiply_panels<T>(product, scratch, nullptr, true);
}

template <class T>
void run(const Matmul<T>& problem) {
    const Product<T> first = with_unit_strides(problem.first);
    if (problem.batch_dims == 0 && first.n == 1 && first.m > 1 && first.c.row_stride == 1 && !first.bias) {
        Product<T> row = transposed(first);  // a column of c lies as a row does, which is quicker to write
        row.c.column_stride = 1, row.accumulate = first.accumulate;
        return run(Matmul<T>{row});
    }
    Index entries = 1;
    for (int dim = 0; dim < problem.batch_dims; ++dim) entries *= problem.batch[dim].size;
    const bool is_tiny = (first.m == 1 || first.n == 1) && first.m * first.n <= 64 / first.k;
    if (is_tiny && entries > 1) return multiply_by_elements(problem, entries);
    const Method method = choose_method(first);
    // A skinny product waits for its operands, which come at about 16 bytes a cycle.
    const double loads = double(first.k) * double(first.m + first.n) * sizeof(T) / 16;
    const int threads = threads_for(std::max(method.cycles, loads) * double(entries));
    const Plan<T> plan(first, method.lanes, entries >= threads ? 1 : ceil_div(threads, entries), entries);
    if (plan.depth_blocks > 1) return multiply_split_depth(first, plan, threads);

    const Index blocks = plan.row_blocks * plan.column_blocks;
    if (entries * blocks == 1 && plan.scratch_size() <= small_scratch<T>) {
        alignas(memory::alignment) T scratch[small_scratch<T>];
        return plan.multiply(first, scratch);
    }
    const Workspace<T> scratch(plan.scratch_size(), threads);
    if (blocks == 1) {
        return parallel_ranges(entries, threads, 1, [&](Index begin, Index end, int slot) {
            for (Index entry = begin; entry < end; ++entry) {
                plan.multiply(batch_entry(problem, first, entry), scratch.get(slot));
            }
        });
    }
    parallel_tasks(entries * blocks, threads, [&](Index task, int slot) {
        const Index block = task % blocks;
        const Index row = block / plan.column_blocks * plan.rows, column = block % plan.column_blocks * plan.columns;
        const Product<T> entry = batch_entry(problem, first, task / blocks);
        plan.multiply(block_of(entry, row, plan.rows, column, plan.columns), scratch.get(slot));
    });
}

template void multiply_block(const Product<float>&, float*);
template void multiply_block(const Product<double>&, double*);
template void run(const Matmul<float>&);
template void run(const Matmul<double>&);

EXPORT_KERNEL(Matmul)

}  // namespace pullback::ISA
