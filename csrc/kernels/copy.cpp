// Copies and transposes.
#include "kernels/copy.h"

#include <array>
#include <cstdlib>

namespace pullback::ISA {
namespace {

// Its rows are too many for the processor to follow, so it asks for the square after next on both sides.
template <class T>
INLINE void transpose_square(T* target, Index pitch, const T* source, Index stride) {
    Vec<T> square[width<T>];
    UNROLLED_FOR (int i = 0; i < width<T>; ++i, source += stride) {
        square[i] = load(source);
        __builtin_prefetch(source + 2 * width<T>, 0, 2);
    }
    transpose(square);
    UNROLLED_FOR (int i = 0; i < width<T>; ++i, target += pitch) {
        store(target, square[i]);
        __builtin_prefetch(target + 2 * width<T>, 0, 2);
    }
}

template <class T>
void transpose_edge(T* target, Index pitch, const T* source, Index stride, Index rows, Index columns, Index stored) {
    Vec<T> square[width<T>];
    UNROLLED_FOR (int i = 0; i < width<T>; ++i) square[i] = i < columns ? load(source + i * stride, rows) : Vec<T>{};
    transpose(square);
    UNROLLED_FOR (int i = 0; i < width<T>; ++i) {
        if (i < rows) store(target + i * pitch, square[i], stored);
    }
}

template <class T>
INLINE void transpose_tile(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    if (rows >= width<T> && columns >= width<T>)
        return transpose_square(target, pitch, source.data, source.column_stride);
    columns = std::min(columns, width<T>);
    transpose_edge(target, pitch, source.data, source.column_stride, std::min(rows, width<T>), columns,
                   padded ? width<T> : columns);
}

template <class T>
void transpose_band(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    for (Index column = 0; column < columns; column += width<T>) {
        transpose_tile(target + column, pitch, source.from(0, column), rows, columns - column, padded);
    }
}

template <class T>
void copy_rows(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    const Index whole = columns / width<T> * width<T>, rest = columns - whole;
    const T* from = source.data;
    for (Index row = 0; row < rows; ++row, target += pitch, from += source.row_stride) {
        for (Index at = 0; at < whole; at += width<T>) store(target + at, load(from + at));
        if (rest && padded) {
            store(target + whole, load(from + whole, rest));
        } else if (rest) {
            store(target + whole, load(from + whole, rest), rest);
        }
    }
}

// Stores to rows that fall in the same cache sets are several times slower in turn than one row after another.
template <class T>
void transpose_staged_band(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    constexpr Index length = 512 / sizeof(T);
    alignas(vector_bytes) T stage[width<T> * length];
    rows = std::min(rows, width<T>);
    for (Index column = 0; column < columns; column += length) {
        const Index count = std::min(length, columns - column);
        transpose_band(stage, length, source.from(0, column), rows, count, true);
        copy_rows<T>(target + column, pitch, {stage, length, 1}, rows, count, padded);
    }
}

// Walks whichever side is more spread out in the order of its memory.
template <class T>
void transpose_matrix(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    const bool staged = pitch * sizeof(T) % 2048 == 0 && columns > 2 * width<T>;
    if (staged || std::abs(pitch) > std::abs(source.column_stride)) {
        const auto band = staged ? transpose_staged_band<T> : transpose_band<T>;
        for (Index row = 0; row < rows; row += width<T>) {
            band(target + row * pitch, pitch, source.from(row, 0), rows - row, columns, padded);
        }
        return;
    }
    for (Index column = 0; column < columns; column += width<T>) {
        for (Index row = 0; row < rows; row += width<T>) {
            transpose_tile(target + row * pitch + column, pitch, source.from(row, column), rows - row, columns - column,
                           padded);
        }
    }
}

template <class T>
void gather_rows(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    for (Index row = 0; row < rows; ++row, target += pitch) {
        const T* from = source.at(row, 0);
        if (padded) store(target + (columns - 1) / width<T> * width<T>, Vec<T>{});
        if (source.column_stride == 0) {
            Bits<Vec<T>> copies{};  // as integers, which leaves every NaN's bits alone
            Element<decltype(copies)> bits;
            std::memcpy(&bits, from, sizeof bits);
            copies += bits;
            for_each_vector<T>(0, columns, [&](Index at, auto lanes) { store(target + at, Vec<T>(copies), lanes); });
        } else {
            Index column = 0;
            for (; source.column_stride == 2 && column + width<T> < columns; column += width<T>) {
                store(target + column,
                      shuffle<Alternate<0>>(load(from + 2 * column), load(from + 2 * column + width<T>)));
            }
            for (; column < columns; ++column) target[column] = from[column * source.column_stride];
        }
    }
}

template <class T>
void copy_any(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns, bool padded) {
    if (source.column_stride == 1 || columns == 1) return copy_rows(target, pitch, source, rows, columns, padded);
    if (source.row_stride == 1 && source.column_stride != 0 && rows > 2) {
        return transpose_matrix(target, pitch, source, rows, columns, padded);
    }
    gather_rows(target, pitch, source, rows, columns, padded);
}

template <class T>
void copy_items(const Block& block) {
    const Block::Operand out = block.operands[0], in = block.operands[1];
    const Index columns = block.columns;
    for (Index row = 0; row < block.rows; ++row) {
        T* target = reinterpret_cast<T*>(out.data + row * out.row_stride);
        const T* source = reinterpret_cast<const T*>(in.data + row * in.row_stride);
        const Index target_step = out.step / Index(sizeof(T)), source_step = in.step / Index(sizeof(T));
        if (target_step == 1 && source_step == 1) {
            VECTOR_FOR (Index i = 0; i < columns; ++i) target[i] = source[i];
        } else if (target_step == 1 && source_step == 0) {
            const T value = *source;
            VECTOR_FOR (Index i = 0; i < columns; ++i) target[i] = value;
        } else {
            for (Index i = 0; i < columns; ++i) target[i * target_step] = source[i * source_step];
        }
    }
}

template <class T>
void copy_words(const Block& block) {
    constexpr Index size = sizeof(T);
    const Block::Operand &out = block.operands[0], &in = block.operands[1];
    if (out.step != size) return copy_items<T>(block);
    // The C library can write whole cache lines without reading them first.
    if (block.rows == 1 && in.step == size && block.columns * size >= (64 << 10)) {
        std::memmove(out.data, in.data, block.columns * size);
        return;
    }
    const Matrix<const T> source{reinterpret_cast<const T*>(in.data), in.row_stride / size, in.step / size};
    copy_matrix(reinterpret_cast<T*>(out.data), out.row_stride / size, source, block.rows, block.columns);
}

}  // namespace

template <class T>
void copy_matrix(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns) {
    copy_any(target, pitch, source, rows, columns, false);
}

template <class T>
void pack_matrix(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns) {
    copy_any(target, pitch, source, rows, columns, true);
}

template void copy_matrix(float*, Index, Matrix<const float>, Index, Index);
template void copy_matrix(double*, Index, Matrix<const double>, Index, Index);
template void pack_matrix(float*, Index, Matrix<const float>, Index, Index);
template void pack_matrix(double*, Index, Matrix<const double>, Index, Index);

template <>
void solve(const CopyBlock& problem) {
    switch (problem.item_size) {
        case 1: return copy_items<uint8_t>(problem.block);
        case 2: return copy_items<uint16_t>(problem.block);
        case 4: return copy_words<float>(problem.block);
        case 8: return copy_words<double>(problem.block);
        default: return copy_items<std::array<uint64_t, 2>>(problem.block);
    }
}

}  // namespace pullback::ISA
