// Attention on a block of queries at a time, so that scores stay in the cache and are never stored whole.
#include "kernels/matmul.h"
#include "kernels/slices.h"
#include "simd/math.h"

namespace pullback::ISA {
namespace {

// A matrix packed once as panels, for several products that each use its leading rows and columns.
template <class T>
class PackedOperand {
  public:
    static Index size(Index rows, Index columns) { return rows * round_up(columns, panel_width<T>); }

    PackedOperand(T* memory, Matrix<const T> source, Index rows, Index columns)
        : memory(memory), rows(rows), pitch(std::min(panel_width<T>, round_up(columns, width<T>))) {
        for (Index column = 0; column < columns; column += panel_width<T>) {
            pack_matrix(memory + column * rows, pitch, source.from(0, column), rows, std::min(pitch, columns - column));
        }
    }

    // c[m, n] = a[m, k] times this.
    void multiply(Index m, Index n, Index k, Matrix<const T> a, Matrix<T> c) const {
        for (Index column = 0; column < n; column += panel_width<T>) {
            for (Index step = 0; step < k; step += max_depth) {
                multiply_panel<T>({m, std::min(panel_width<T>, n - column), std::min(max_depth, k - step),
                                   a.at(0, step), a.row_stride, a.column_stride, memory + column * rows + step * pitch,
                                   pitch, c.at(0, column), c.row_stride, step > 0});
            }
        }
    }

  private:
    T* memory;
    Index rows, pitch;
};

// A block of the queries of one head.
template <class T>
struct QueryBlock {
    const AttentionInputs<T>& in;
    Index entry, head, first, rows;

    Index keys() const { return visible(rows - 1); }
    Index visible(Index row) const { return in.causal ? std::min(in.keys, first + row + 1) : in.keys; }
    template <class U>
    Matrix<U> part_of(const Heads<U>& heads) const {
        return heads.of(entry, head).from(first, 0);
    }
    const T* bias(Index row) const { return in.bias.first.data ? part_of(in.bias).at(row, 0) : nullptr; }
    bool is_masked(Index row) const {
        const T* line = bias(row);
        return line && std::all_of(line, line + visible(row), [](T value) { return value == -infinity<T>; });
    }
    Index statistic(Index row) const { return (entry * in.heads + head) * in.queries + first + row; }
};

// A product that overflowed gives NaN. As -inf it would pass for a masked one.
template <class T, class Lanes>
INLINE Vec<T> score(const T* products, const T* bias, T scale, Index at, Lanes lanes) {
    const Vec<T> scaled = load(products + at) * scale;
    return multiply_add(scaled, Vec<T>{}, bias ? scaled + load(bias + at, lanes) : scaled);
}

// Short blocks waste less above a causal diagonal, and keep long rows of scores in the cache.
template <class T>
Index block_rows(const AttentionInputs<T>& in) {
    const Index fitting = (192 << 10) / (in.keys * Index(sizeof(T)));
    return even_piece(in.queries, std::clamp<Index>(fitting, 24, in.causal && in.keys <= 512 ? 36 : 132), tile_rows);
}

template <class T>
int attention_threads(const AttentionInputs<T>& in, double products) {
    const double scores = double(in.batch * in.heads) * double(in.queries) * double(in.keys);
    return threads_for(scores * (1 + product_cycles<T>(products * double(in.key_size + in.value_size))));
}

// Turns each row of products into weights that are not yet divided by their sum, which goes to `totals`.
template <class T>
void weigh(const QueryBlock<T>& block, Matrix<T> scores, T* totals, T* logsumexp) {
    using V = Vec<T>;
    const V lowest = splat<V>(-infinity<T>);
    const T scale = block.in.scale;
    for (Index row = 0; row < block.rows; ++row) {
        T* line = scores.at(row, 0);
        const T* bias = block.bias(row);
        V peak = lowest;
        for_each_vector<T>(0, block.visible(row), [&](Index at, auto lanes) {
            const V value = first_lanes(score(line, bias, scale, at, lanes), lanes, lowest);
            store(line + at, value);
            peak = larger(value, peak);
        });
        const T highest = fold_lanes(peak, [](V a, V b) { return larger(a, b); })[0];
        logsumexp[row] = highest == -infinity<T> && block.is_masked(row) ? 0 : highest;
    }
    for (Index row = 0; row < block.rows; ++row) {
        T* line = scores.at(row, 0);
        const Index written = round_up(block.visible(row), width<T>);
        const V peak = splat<V>(logsumexp[row]);
        const T total = row_slice<T>(0, written).sum([&](Index at, auto) INLINE_LAMBDA {
            const V weight = decay(load(line + at) - peak);
            store(line + at, weight);
            return weight;
        })[0];
        totals[row] = total == 0 ? 1 : total;
        fill_run(line + written, T(0), round_up(block.keys(), width<T>) - written);
    }
    for_each_vector<T>(0, block.rows, [&](Index at, auto lanes) {
        store(logsumexp + at, load(logsumexp + at, lanes) + log(load(totals + at, lanes)), lanes);
    });
}

template <class T>
void run(const Attention<T>& problem) {
    const AttentionInputs<T>& in = problem.inputs;
    const int threads = attention_threads(in, 1);
    const Index rows = block_rows(in), pitch = spread_pitch<T>(in.keys), heads = in.batch * in.heads;
    const Index shares = heads >= 4 * threads ? 1 : std::min<Index>(ceil_div(in.queries, rows), threads);
    const Workspace<T> keys(PackedOperand<T>::size(in.key_size, in.keys), threads);
    const Workspace<T> values(PackedOperand<T>::size(in.keys, in.value_size), threads);
    const Workspace<T> all_scores(rows * pitch, threads), all_totals(rows, threads);

    parallel_tasks(heads * shares, threads, [&](Index task, int slot) {
        const Index entry = task / shares / in.heads, head = task / shares % in.heads;
        const PackedOperand<T> k(keys.get(slot), in.k.of(entry, head).transposed(), in.key_size, in.keys);
        const PackedOperand<T> v(values.get(slot), in.v.of(entry, head), in.keys, in.value_size);
        const Matrix<T> scores{all_scores.get(slot), pitch, 1};
        T* totals = all_totals.get(slot);
        for (Index first = task % shares * rows; first < in.queries; first += shares * rows) {
            const QueryBlock<T> block{in, entry, head, first, std::min(rows, in.queries - first)};
            const Matrix<T> out = block.part_of(problem.out);
            k.multiply(block.rows, round_up(block.keys(), width<T>), in.key_size, block.part_of(in.q), scores);
            weigh(block, scores, totals, problem.logsumexp + block.statistic(0));
            v.multiply(block.rows, in.value_size, block.keys(), scores, out);
            for (Index row = 0; row < block.rows; ++row) {
                T *line = out.at(row, 0), share = 1 / totals[row];
                for_each_vector<T>(0, in.value_size, [&](Index at, auto lanes) {
                    store(line + at, load(line + at, lanes) * share, lanes);
                });
            }
        }
    });
}

// Turns products into weights p, and the gradient dp of the weights into that of the products: p (dp - p . dp) scale.
// Beside large scores `logsumexp` has lost the logarithm of the sum. So it only keeps the powers in range, being never
// below the highest score nor far above it, and the weights are divided by their own sum.
template <class T>
void weigh_backward(const AttentionBackward<T>& problem, const QueryBlock<T>& block, Matrix<T> scores,
                    Matrix<T> slopes) {
    using V = Vec<T>;
    const T scale = block.in.scale;
    for (Index row = 0; row < block.rows; ++row) {
        T *line = scores.at(row, 0), *slope = slopes.at(row, 0);
        const T *bias = block.bias(row), shift = problem.logsumexp[block.statistic(row)];
        const Slice<T> visible = row_slice<T>(0, block.visible(row));
        const std::array<V, 2> sums = visible.template sums<2>([&](Index at, auto lanes) INLINE_LAMBDA {
            const V power = exp(score(line, bias, scale, at, lanes) - shift);
            store(line + at, power);
            return std::array<V, 2>{power, power * load(slope + at)};
        });
        const T total = sums[0][0] == 0 ? 1 : sums[0][0], share = 1 / total, mean = sums[1][0] / total;
        visible.each([&](Index at, auto lanes) INLINE_LAMBDA {
            const V weight = first_lanes(load(line + at) * share, lanes);
            store(line + at, weight);
            store(slope + at, first_lanes(weight * (load(slope + at) - mean) * scale, lanes));
        });
        const Index written = round_up(block.visible(row), width<T>), rest = round_up(block.keys(), width<T>) - written;
        fill_run(line + written, T(0), rest);
        fill_run(slope + written, T(0), rest);
    }
}

template <class T>
void run(const AttentionBackward<T>& problem) {
    using Packed = PackedOperand<T>;
    const AttentionInputs<T>& in = problem.inputs;
    const int threads = attention_threads(in, 2.5);
    const Index rows = block_rows(in), pitch = spread_pitch<T>(in.keys);
    const Workspace<T> keys_across(Packed::size(in.key_size, in.keys), threads);
    const Workspace<T> values_across(Packed::size(in.value_size, in.keys), threads);
    const Workspace<T> keys(Packed::size(in.keys, in.key_size), threads), panels(block_scratch<T>, threads);
    const Workspace<T> all_scores(rows * pitch, threads), all_slopes(rows * pitch, threads);

    parallel_tasks(in.batch * in.heads, threads, [&](Index task, int slot) {
        const Index entry = task / in.heads, head = task % in.heads;
        const Packed k_across(keys_across.get(slot), in.k.of(entry, head).transposed(), in.key_size, in.keys);
        const Packed v_across(values_across.get(slot), in.v.of(entry, head).transposed(), in.value_size, in.keys);
        const Packed k(keys.get(slot), in.k.of(entry, head), in.keys, in.key_size);
        const Matrix<T> scores{all_scores.get(slot), pitch, 1}, slopes{all_slopes.get(slot), pitch, 1};
        const Matrix<T> dk = problem.dk.of(entry, head), dv = problem.dv.of(entry, head);
        // The last block sees the most keys, so it goes first and the others add to what it wrote.
        const Index last = (in.queries - 1) / rows * rows;
        for (Index first = last; first >= 0; first -= rows) {
            const QueryBlock<T> block{in, entry, head, first, std::min(rows, in.queries - first)};
            const Matrix<const T> q = block.part_of(in.q), g = block.part_of(problem.g);
            const Index seen = block.keys();
            k_across.multiply(block.rows, round_up(seen, width<T>), in.key_size, q, scores);
            v_across.multiply(block.rows, round_up(seen, width<T>), in.value_size, g, slopes);
            weigh_backward(problem, block, scores, slopes);
            k.multiply(block.rows, in.key_size, seen, slopes, block.part_of(problem.dq));
            multiply_block<T>({seen, in.key_size, block.rows, slopes.transposed(), q, dk, false, first < last},
                              panels.get(slot));
            multiply_block<T>({seen, in.value_size, block.rows, scores.transposed(), g, dv, false, first < last},
                              panels.get(slot));
            for (Index key = seen; first == last && key < in.keys; ++key) {
                fill_run(dk.at(key, 0), T(0), in.key_size);
                fill_run(dv.at(key, 0), T(0), in.value_size);
            }
        }
    });
}

}  // namespace

EXPORT_KERNEL(Attention)
EXPORT_KERNEL(AttentionBackward)

}  // namespace pullback::ISA
