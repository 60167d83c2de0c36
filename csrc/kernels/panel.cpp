#include "kernels/panel.h"

namespace pullback::ISA {
namespace {

enum class Listed { neither, a, both };

template <bool Pairs, class V>
INLINE V add_products(V a, V b, V sum) {
    if constexpr (Pairs) return multiply_add_pairs(a, b, sum);
    return multiply_add(a, b, sum);
}

template <class T, int Rows, int Vectors, class Lanes>
INLINE void write_tile(const Panel<T>& panel, Vec<T> (&sums)[Rows][Vectors], T* (&c)[Rows], Index column, Lanes last) {
    const auto read = [&](const T* row, int j) INLINE_LAMBDA {
        return j < Vectors - 1 ? load(row + j * width<T>) : load(row + j * width<T>, last);
    };
    if (panel.accumulate) {
        UNROLLED_FOR (int i = 0; i < Rows; ++i) {
            UNROLLED_FOR (int j = 0; j < Vectors; ++j) sums[i][j] += read(c[i], j);
        }
    }
    if (panel.bias) {
        UNROLLED_FOR (int j = 0; j < Vectors; ++j) {
            const Vec<T> bias = read(panel.bias + column, j);
            UNROLLED_FOR (int i = 0; i < Rows; ++i) sums[i][j] += bias;
        }
    }
    UNROLLED_FOR (int i = 0; i < Rows; ++i) {
        UNROLLED_FOR (int j = 0; j < Vectors - 1; ++j) store(c[i] + j * width<T>, sums[i][j]);
        store(c[i] + (Vectors - 1) * width<T>, sums[i][Vectors - 1], last);
    }
}

// See Note [Prefetching].
template <class T>
class Prefetcher {
  public:
    // Of `stretches` calls, each asks for an equal share of the next panel.
    INLINE Prefetcher(const Panel<T>& panel, Index stretches)
        : panel(panel), lines(ceil_div(panel.upcoming->runs * ceil_div(reach(), line), stretches)) {}

    INLINE void before_stretch(Index row, Index column, Index columns) {
        const Upcoming<T>& upcoming = *panel.upcoming;
        ask_for(panel.c + panel.c_rows[row] + column, columns);
        if (upcoming.rows_of_a) ask_for(panel.a + panel.a_rows[row + tile_rows], panel.depth);
        for (Index count = 0; count < lines && run < upcoming.runs; ++count) {
            __builtin_prefetch(upcoming.next_panel + run * upcoming.stride + std::min(at, upcoming.length - 1));
            at += line;
            if (at >= reach()) at = 0, ++run;
        }
    }

  private:
    static constexpr Index line = memory::alignment / sizeof(T);
    const Panel<T>& panel;
    const Index lines;
    Index run = 0, at = 0;

    // A run may begin anywhere in a line.
    INLINE Index reach() const { return panel.upcoming->length + line - 1; }

    static INLINE void ask_for(const T* first, Index count) {
        for (Index offset = 0; offset < count; offset += line) __builtin_prefetch(first + offset);
        __builtin_prefetch(first + count - 1);
    }
};

// The tile of `Rows` rows at `row` and `column`. It takes `stretch` steps after each call of `prepare(row)`.
template <class T, Listed listed, bool Pairs, int Rows, int Vectors, class Prepare>
INLINE void multiply_tile(const Panel<T>& panel, Index row, Index column, Index stretch, const Prepare& prepare) {
    const T* a[Rows];
    UNROLLED_FOR (int i = 0; i < Rows; ++i) a[i] = panel.a + panel.a_rows[row + i];
    Vec<T> sums[Rows][Vectors];
    UNROLLED_FOR (int i = 0; i < Rows; ++i) {
        UNROLLED_FOR (int j = 0; j < Vectors; ++j) sums[i][j] = Vec<T>{};
    }

    const T* b = panel.b + column;
    Index k = 0, prepared = row, a_offset = 0;
    do {
        prepare(prepared++);
        const Index stop = std::min(panel.depth, k + stretch);
        do {
            const Index a_step = listed == Listed::neither ? a_offset : panel.a_steps.list[k];
            const T* b_row = b + (listed == Listed::both ? panel.b_steps.list[k] : k * panel.b_steps.stride);
            Vec<T> factors[Vectors];
            UNROLLED_FOR (int j = 0; j < Vectors; ++j) factors[j] = load(b_row + j * width<T>);
            UNROLLED_FOR (int i = 0; i < Rows; ++i) {
                const Vec<T> scale = splat<Vec<T>>(a[i][a_step]);
                UNROLLED_FOR (int j = 0; j < Vectors; ++j)
                    sums[i][j] = add_products<Pairs>(scale, factors[j], sums[i][j]);
            }
            a_offset += panel.a_steps.stride;
            // Hides the offset's progression, or the compiler steps one pointer for each row instead.
            if (listed == Listed::neither) asm("" : "+r"(a_offset));
        } while (++k < stop);
    } while (stretch < panel.depth && k < panel.depth);

    T* c[Rows];
    UNROLLED_FOR (int i = 0; i < Rows; ++i) c[i] = panel.c + panel.c_rows[row + i] + column;
    const Index last_lanes = std::min(width<T>, panel.columns - column - (Vectors - 1) * width<T>);
    if (last_lanes == width<T>) {
        write_tile(panel, sums, c, column, Whole{});
    } else {
        write_tile(panel, sums, c, column, last_lanes);
    }
}

template <class T, bool Pairs, int Vectors>
__attribute__((noinline)) void multiply_prefetching_tiles(const Panel<T>& panel, Index row, Index end, Index column) {
    Prefetcher<T> prefetcher(panel, end - row);
    const auto prefetch = [&](Index row) INLINE_LAMBDA { prefetcher.before_stretch(row, column, Vectors * width<T>); };
    const Index stretch = ceil_div(panel.depth, tile_rows);
    for (; row < end; row += tile_rows) {
        multiply_tile<T, Listed::neither, Pairs, tile_rows, Vectors>(panel, row, column, stretch, prefetch);
    }
}

// The tiles of `Rows` rows from `row` up to `end`, at one `column`.
template <class T, Listed listed, bool Pairs, int Rows, int Vectors>
void multiply_tiles(const Panel<T>& panel, Index row, Index end, Index column) {
    if constexpr (listed == Listed::neither && Rows == tile_rows) {
        if (panel.upcoming) return multiply_prefetching_tiles<T, Pairs, Vectors>(panel, row, end, column);
    }
    for (; row < end; row += Rows) {
        multiply_tile<T, listed, Pairs, Rows, Vectors>(panel, row, column, panel.depth, [](Index) {});
    }
}

template <class T>
using TileLoop = void (*)(const Panel<T>&, Index, Index, Index);

template <class T, Listed listed, bool Pairs, size_t... Shape>
void multiply_all_tiles(const Panel<T>& panel, std::index_sequence<Shape...>) {
    static constexpr TileLoop<T> loops[] = {
        multiply_tiles<T, listed, Pairs, Shape % tile_rows + 1, Shape / tile_rows + 1>...};
    // One or two rows alone cannot hide the latency of a multiply-add, so they share the last full tile's rows.
    Index rest = panel.rows % tile_rows, second_last = 0;
    if (panel.rows > tile_rows && (rest == 1 || rest == 2)) {
        second_last = 4;
        rest += tile_rows - second_last;
    }
    const Index whole = panel.rows - rest - second_last;
    for (Index column = 0; column < panel.columns; column += panel_width<T>) {
        const Index vectors = std::min(tile_vectors, ceil_div(panel.columns - column, width<T>));
        const TileLoop<T>* by_rows = loops + (vectors - 1) * tile_rows;
        if (whole) by_rows[tile_rows - 1](panel, 0, whole, column);
        if (second_last) by_rows[second_last - 1](panel, whole, whole + second_last, column);
        if (rest) by_rows[rest - 1](panel, panel.rows - rest, panel.rows, column);
    }
}

// Long dot products are summed in chunks, which keeps their error small.
template <class T>
constexpr Index dot_chunk = 128 * width<T>;

template <class V>
INLINE V add_pairs(V a, V b) {
    return shuffle<Alternate<0>>(a, b) + shuffle<Alternate<1>>(a, b);
}

// Adds the sum of each vector's lanes to its total. Four vectors share their shuffles.
template <class T, int Count>
INLINE void add_lane_sums(T (&totals)[Count], const Vec<T> (&sums)[Count]) {
    if constexpr (Count == 4 && width<T> >= 4) {
        Vec<T> packed = add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
        UNROLLED_FOR (Index lanes = width<T> / 4; lanes > 1; lanes /= 2) packed = add_pairs(packed, packed);
        UNROLLED_FOR (int j = 0; j < Count; ++j) totals[j] += packed[j];
    } else {
        UNROLLED_FOR (int j = 0; j < Count; ++j) totals[j] += sum_lanes(sums[j])[0];
    }
}

// Each element of a large b, such as a weight while decoding, is read once and from afar. This is how far ahead of
// an element to ask for one, or 0.
template <class T>
Index lookahead(const Dots<T>& dots) {
    const Index row_bytes = dots.depth * sizeof(T);
    return dots.columns * row_bytes <= (32 << 10) ? 0 : std::max<Index>(8, (8 << 10) / row_bytes) * dots.b_rows.stride;
}

template <class T, int Rows, int Columns, bool Masked, bool Pairs>
INLINE void multiply_dot_tile(const Dots<T>& dots, Index row, Index column, Index ahead) {
    const T* a = dots.a + row * dots.a_pitch;
    const T* b[Columns];
    UNROLLED_FOR (int j = 0; j < Columns; ++j) b[j] = dots.b + dots.b_rows[column + j];
    T totals[Rows][Columns] = {};
    for (Index begin = 0; begin < dots.depth; begin += dot_chunk<T>) {
        Vec<T> sums[Rows][Columns];
        UNROLLED_FOR (int i = 0; i < Rows; ++i) {
            UNROLLED_FOR (int j = 0; j < Columns; ++j) sums[i][j] = Vec<T>{};
        }
        for_each_vector<T>(begin, std::min(dots.depth, begin + dot_chunk<T>), [&](Index k, auto lanes) INLINE_LAMBDA {
            Vec<T> left[Rows];
            UNROLLED_FOR (int i = 0; i < Rows; ++i) left[i] = load(a + i * dots.a_pitch + k, lanes);
            UNROLLED_FOR (int j = 0; j < Columns; ++j) {
                Vec<T> right = load(b[j] + k, lanes);
                if (ahead) __builtin_prefetch(b[j] + k + ahead, 0, 2);
                if (Masked) right = load(dots.mask + k, lanes) != 0 ? right : Vec<T>{};
                UNROLLED_FOR (int i = 0; i < Rows; ++i) sums[i][j] = add_products<Pairs>(left[i], right, sums[i][j]);
            }
        });
        UNROLLED_FOR (int i = 0; i < Rows; ++i) add_lane_sums(totals[i], sums[i]);
    }
    UNROLLED_FOR (int i = 0; i < Rows; ++i) {
        UNROLLED_FOR (int j = 0; j < Columns; ++j) {
            T& result = *dots.c.at(row + i, column + j);
            result = dots.accumulate ? result + totals[i][j] : totals[i][j];
        }
    }
}

template <class T, int Columns, bool Masked, bool Pairs>
INLINE void multiply_dot_columns(const Dots<T>& dots, Index column, Index ahead) {
    Index row = 0;
    for (; row + 2 <= dots.rows; row += 2, ahead = 0) {
        multiply_dot_tile<T, 2, Columns, Masked, Pairs>(dots, row, column, ahead);
    }
    if (row < dots.rows) multiply_dot_tile<T, 1, Columns, Masked, Pairs>(dots, row, column, ahead);
}

template <class T, bool Masked, bool Pairs>
void multiply_all_dots(const Dots<T> dots) {
    const Index ahead = lookahead(dots);
    Index column = 0;
    for (; column + 4 <= dots.columns; column += 4) multiply_dot_columns<T, 4, Masked, Pairs>(dots, column, ahead);
    for (; column < dots.columns; ++column) multiply_dot_columns<T, 1, Masked, Pairs>(dots, column, ahead);
}

template <class T, bool Pairs>
void multiply_any_tiles(const Panel<T>& panel) {
    constexpr auto shapes = std::make_index_sequence<tile_rows * tile_vectors>();
    if (panel.b_steps.list) return multiply_all_tiles<T, Listed::both, Pairs>(panel, shapes);
    if (panel.a_steps.list) return multiply_all_tiles<T, Listed::a, Pairs>(panel, shapes);
    multiply_all_tiles<T, Listed::neither, Pairs>(panel, shapes);
}

template <class T, bool Pairs>
void multiply_any_dots(const Dots<T>& dots) {
    dots.mask ? multiply_all_dots<T, true, Pairs>(dots) : multiply_all_dots<T, false, Pairs>(dots);
}

}  // namespace

template <class T>
void multiply_panel(const Panel<T>& panel) {
    panel.holds_pairs ? multiply_any_tiles<T, may_hold_pairs<T>>(panel) : multiply_any_tiles<T, false>(panel);
}

template <class T>
void multiply_dots(const Dots<T>& dots) {
    dots.holds_pairs ? multiply_any_dots<T, may_hold_pairs<T>>(dots) : multiply_any_dots<T, false>(dots);
}

template void multiply_panel(const Panel<float>&);
template void multiply_panel(const Panel<double>&);
template void multiply_dots(const Dots<float>&);
template void multiply_dots(const Dots<double>&);

}  // namespace pullback::ISA
