// Products and convolutions of 16-bit floats, by way of the float32 loops. See Note [Pairs].
#include "kernels/matmul.h"
#include "simd/narrow.h"

namespace pullback::ISA {
namespace {

using Word = uint16_t;

// The elements that a matrix takes with a spread pitch, whichever way it lies.
constexpr Index room_for(Index rows, Index columns) { return round_up((rows + 32) * (columns + 32), 16); }

// `odd` is null at the end of a sum with an odd number of steps.
void pair_runs(float* target, const Word* even, const Word* odd, Index count) {
    for_each_vector<float>(0, count, [&](Index at, auto lanes) INLINE_LAMBDA {
        const SingleBits high = odd ? spread_bits(load_small<NarrowBits>(odd + at, lanes)) << 16 : SingleBits{};
        store(target + at, Vec<float>(spread_bits(load_small<NarrowBits>(even + at, lanes)) | high), lanes);
    });
}

// Reads pieces of an operand as matrices of float32, with one step of the sum in each element, or two.
template <class Item>
struct Reader {
    bool pairs;

    Index elements_for(Index steps) const { return pairs ? ceil_div(steps, 2) : steps; }

    bool reads_in_place(Matrix<const Word> x, Index steps) const {
        return pairs && x.row_stride == 1 && (steps | x.column_stride) % 2 == 0 && uintptr_t(x.data) % 4 == 0;
    }

    // Each row of x is a step.
    Matrix<const float> read(Matrix<const Word> x, Index steps, Index columns, float* copy) const {
        if (reads_in_place(x, steps)) return {reinterpret_cast<const float*>(x.data), 1, x.column_stride / 2};
        const Index rows = elements_for(steps);
        if (x.column_stride == 1 && columns > 1) {
            const Index pitch = spread_pitch<float>(columns);
            for (Index row = 0; row < rows; ++row) {
                if (pairs) {
                    pair_runs(copy + row * pitch, x.at(2 * row, 0),
                              2 * row + 1 < steps ? x.at(2 * row + 1, 0) : nullptr, columns);
                } else {
                    widen_run(copy + row * pitch, reinterpret_cast<const Item*>(x.at(row, 0)), columns);
                }
            }
            return {copy, pitch, 1};
        }
        const Index pitch = spread_pitch<float>(rows);
        for (Index column = 0; column < columns; ++column) {
            const Word* run = x.at(0, column);
            Word gathered[2 * max_depth];
            if (x.row_stride != 1) {
                for (Index step = 0; step < steps; ++step) gathered[step] = run[step * x.row_stride];
                run = gathered;
            }
            if (pairs) {
                copy[column * pitch + rows - 1] = 0;
                std::memcpy(copy + column * pitch, run, steps * sizeof(Word));
            } else {
                widen_run(copy + column * pitch, reinterpret_cast<const Item*>(run), steps);
            }
        }
        return {copy, 1, pitch};
    }
};

// A block of c, whose float32 sums stay in a buffer until they are finished.
template <class Item>
class BlockProduct {
  public:
    const Reader<Item> reader;
    const Index rows, columns, depth;

    Index scratch_size() const { return block_scratch<float> + a_size() + b_size() + room_for(rows, columns); }

    void multiply(const Product<Word>& p, float* scratch) const {
        float *a_copy = scratch + block_scratch<float>, *b_copy = a_copy + a_size(), *buffer = b_copy + b_size();
        // The lanes run along the rows of c if it has few columns.
        const bool is_swapped = p.n < width<float> / 2 && p.m > p.n;
        const Product<Word> q = is_swapped ? transposed(p) : p;
        if (is_swapped) std::swap(a_copy, b_copy);
        const Matrix<float> sums{buffer, spread_pitch<float>(q.n), 1};
        const bool is_skinny = q.m <= 4 && q.a.column_stride == 1 && q.b.row_stride == 1;
        const bool needs_no_copy = reader.reads_in_place(q.a.transposed(), q.k) && reader.reads_in_place(q.b, q.k);
        const Index piece =
            is_skinny && needs_no_copy ? q.k : even_piece(q.k, max_depth << reader.pairs, 2 * width<float>);
        for (Index k = 0; k < q.k; k += piece) {
            const Index steps = std::min(piece, q.k - k), length = reader.elements_for(steps);
            const Matrix<const float> a = reader.read(q.a.from(0, k).transposed(), steps, q.m, a_copy).transposed();
            const Matrix<const float> b = reader.read(q.b.from(k, 0), steps, q.n, b_copy);
            if (is_skinny && a.column_stride == 1 && b.row_stride == 1) {
                multiply_dots<float>(
                    {q.m, q.n, length, a.data, a.row_stride, b.data, b.column_stride, sums, k > 0, reader.pairs});
            } else {
                multiply_block<float>({q.m, q.n, length, a, b, sums, reader.pairs, k > 0}, scratch);
            }
        }
        round_into(p, is_swapped ? sums.transposed() : sums);
    }

  private:
    Index a_size() const { return room_for(std::min(depth, max_depth), rows); }
    Index b_size() const { return room_for(std::min(depth, max_depth), columns); }

    static void round_into(const Product<Word>& p, Matrix<const float> sums) {
        const Item* bias = reinterpret_cast<const Item*>(p.bias);
        for (Index row = 0; row < p.m; ++row) {
            Item* c = reinterpret_cast<Item*>(p.c.at(row, 0));
            const float* run = sums.at(row, 0);
            float gathered[width<float>];
            if (sums.column_stride != 1) {
                for (Index column = 0; column < p.n; ++column) gathered[column] = *sums.at(row, column);
                run = gathered;
            }
            for_each_vector<float>(0, p.n, [&](Index at, auto lanes) INLINE_LAMBDA {
                Vec<float> sum = load(run + at, lanes);
                if (p.accumulate) sum += load_widened(c + at, lanes);
                if (bias) sum += load_widened(bias + at, lanes);
                store_rounded(c + at, sum, lanes);
            });
        }
    }
};

template <class Item>
void multiply_narrow(const Matmul<Word>& problem, bool pairs) {
    const Product<Word> first = with_unit_strides(problem.first);
    Index entries = 1;
    for (int dim = 0; dim < problem.batch_dims; ++dim) entries *= problem.batch[dim].size;
    const double m = double(first.m), n = double(first.n), k = double(first.k);
    const int threads = threads_for((product_cycles<float>(m * n * k) + k * (m + n) / 8 + m * n / 4) * double(entries));
    Index rows = even_piece(first.m, 264, tile_rows), columns = even_piece(first.n, 256, panel_width<float>);
    const auto tasks = [&] { return entries * ceil_div(first.m, rows) * ceil_div(first.n, columns); };
    while (tasks() % threads != 0 && tasks() < 6 * threads && (rows > 24 || columns > panel_width<float>)) {
        if (rows > 24 && (rows >= columns || columns == panel_width<float>)) {
            rows = round_up(rows / 2, tile_rows);
        } else {
            columns = round_up(columns / 2, panel_width<float>);
        }
    }
    const Index across = ceil_div(first.n, columns), blocks = ceil_div(first.m, rows) * across;
    const BlockProduct<Item> product{{pairs}, rows, columns, first.k};
    const Workspace<float> scratch(product.scratch_size(), threads);
    parallel_ranges(tasks(), threads, 1, [&](Index begin, Index end, int slot) {
        for (Index task = begin; task < end; ++task) {
            const Product<Word> entry = batch_entry(problem, first, task / blocks);
            product.multiply(block_of(entry, task % blocks / across * rows, rows, task % across * columns, columns),
                             scratch.get(slot));
        }
    });
}

void run(const Narrow<Matmul<Word>>& narrow) {
    if (narrow.number == Number::float16) return multiply_narrow<Float16>(narrow.problem, false);
    multiply_narrow<BFloat16>(narrow.problem, multiplies_pairs());
}

// A contiguous array of bfloat16, with its steps along the middle axis in pairs.
class Paired {
  public:
    Paired(const Word* x, AxisSplit shape) : memory(shape.outer * ceil_div(shape.length, 2) * shape.inner) {
        const Index pairs = ceil_div(shape.length, 2);
        parallel_ranges(shape.outer * pairs, threads_for(0.2 * shape.size()), 1, [&](Index begin, Index end, int) {
            for (Index row = begin; row < end; ++row) {
                const Index step = row % pairs * 2;
                const Word* even = x + (row / pairs * shape.length + step) * shape.inner;
                pair_runs(get() + row * shape.inner, even, step + 1 < shape.length ? even + shape.inner : nullptr,
                          shape.inner);
            }
        });
    }
    float* get() const { return memory.get(); }

  private:
    Workspace<float> memory;
};

// `summed` is the size that the steps of both operands run over.
template <template <class> class Problem>
void convolve_pairs(ConvShape shape, Index ConvShape::* summed, const Paired& first, const Paired& second, Word* result,
                    Index size) {
    shape.*summed = ceil_div(shape.*summed, 2);
    shape.holds_pairs = true;
    const Workspace<float> sums(size);
    compute(Problem<float>{shape, first.get(), second.get(), sums.get()});
    parallel_ranges(size, threads_for(0.25 * size), width<float>, [&](Index begin, Index end, int) {
        round_run(reinterpret_cast<BFloat16*>(result) + begin, sums.get() + begin, end - begin);
    });
}

void run(const Conv<Word>& problem) {
    const ConvShape& s = problem.shape;
    convolve_pairs<Conv>(s, &ConvShape::in_channels, {problem.x, {s.images * s.groups, s.in_channels, s.inputs()}},
                         {problem.w, {s.groups * s.out_channels, s.in_channels, s.taps()}}, problem.y,
                         s.images * s.groups * s.out_channels * s.outputs());
}

void run(const ConvInputGrad<Word>& problem) {
    const ConvShape& s = problem.shape;
    convolve_pairs<ConvInputGrad>(s, &ConvShape::out_channels,
                                  {problem.g, {s.images * s.groups, s.out_channels, s.outputs()}},
                                  {problem.w, {s.groups, s.out_channels, s.in_channels * s.taps()}}, problem.dx,
                                  s.images * s.groups * s.in_channels * s.inputs());
}

void run(const ConvWeightGrad<Word>& problem) {
    const ConvShape& s = problem.shape;
    convolve_pairs<ConvWeightGrad>(s, &ConvShape::images,
                                   {problem.g, {1, s.images, s.groups * s.out_channels * s.outputs()}},
                                   {problem.x, {1, s.images, s.groups * s.in_channels * s.inputs()}}, problem.dw,
                                   s.groups * s.out_channels * s.in_channels * s.taps());
}

}  // namespace

EXPORT_PROBLEM(Narrow<Matmul<Word>>)
EXPORT_PROBLEM(Conv<Word>)
EXPORT_PROBLEM(ConvInputGrad<Word>)
EXPORT_PROBLEM(ConvWeightGrad<Word>)

}  // namespace pullback::ISA
