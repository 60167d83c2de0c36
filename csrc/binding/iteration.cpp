#include "binding/iteration.h"

#include <cstdlib>
#include <cstring>

namespace pullback {

Iteration::Iteration(const Layout* layouts, int count) : operands(count) {
    const Layout& lead = layouts[0];
    for (int operand = 0; operand < count; ++operand) require(layouts[operand].ndim <= lead.ndim);
    // Two trivial axes in front make sure that there are rows and columns.
    axes[ndim++] = {1, {}};
    axes[ndim++] = {1, {}};
    for (int dim = 0; dim < lead.ndim; ++dim) {
        Axis axis{lead.dims[dim], {}};
        for (int operand = 0; operand < count; ++operand) {
            const int own = dim - (lead.ndim - layouts[operand].ndim);
            if (own < 0 || layouts[operand].dims[own] == 1) continue;
            require(layouts[operand].dims[own] == axis.size);
            axis.strides[operand] = layouts[operand].byte_strides[own];
        }
        total *= axis.size;
        if (axis.size == 1) continue;
        int place = ndim++;
        for (; place > 2 && std::abs(axes[place - 1].strides[0]) < std::abs(axis.strides[0]); --place) {
            axes[place] = axes[place - 1];
        }
        axes[place] = axis;
    }
    if (total == 0) return;
    if (ndim == 2) axes[1].strides[0] = lead.item_size;
    merge_axes();

    const bool transposes = choose_row_axis(layouts);
    const Index height = axes[ndim - 2].size, length = axes[ndim - 1].size;
    columns =
        std::min(length, transposes ? round_up(block_elements / std::min<Index>(height, 64), 64) : block_elements);
    rows = std::min(height, std::max<Index>(block_elements / columns, transposes ? 64 : 1));
    if (transposes && rows < height) rows -= rows % 16;
    if (rows * columns == total) {
        blocks = 1;
        return;
    }
    row_blocks = ceil_div(height, rows);
    column_blocks = ceil_div(length, columns);
    blocks = total / (height * length) * row_blocks * column_blocks;
}

void Iteration::merge_axes() {
    int kept = std::min(ndim, 3);
    for (int dim = kept; dim < ndim; ++dim) {
        Axis &outer = axes[kept - 1], inner = axes[dim];
        bool adjacent = true;
        for (int operand = 0; operand < operands; ++operand) {
            adjacent &= outer.strides[operand] == inner.strides[operand] * inner.size;
        }
        if (adjacent) inner.size *= outer.size;
        axes[adjacent ? kept - 1 : kept++] = inner;
    }
    ndim = kept;
}

// If an input is contiguous along another axis than the output, that axis gives the rows, and blocks are transposed.
bool Iteration::choose_row_axis(const Layout* layouts) {
    for (int operand = 1; operand < operands; ++operand) {
        if (std::abs(step(operand)) <= layouts[operand].item_size) continue;
        for (int dim = ndim - 2; dim >= 2; --dim) {
            if (axes[dim].strides[operand] != layouts[operand].item_size) continue;
            std::rotate(axes + dim, axes + dim + 1, axes + ndim - 1);
            return true;
        }
    }
    return false;
}

Block Iteration::block(char* const* data, Index index) const {
    const Axis &down = axes[ndim - 2], &across = axes[ndim - 1];
    const auto take = [&index](Index count) {
        if (count == 1) return Index(0);
        const Index position = index % count;
        index /= count;
        return position;
    };
    const Index column = take(column_blocks) * columns, row = take(row_blocks) * rows;
    Block block;
    block.rows = std::min(rows, down.size - row);
    block.columns = std::min(columns, across.size - column);
    for (int operand = 0; operand < operands; ++operand) {
        const Index row_stride = down.strides[operand], step = across.strides[operand];
        block.operands[operand] = {data[operand] + row * row_stride + column * step, row_stride, step};
    }
    for (int dim = ndim - 3; dim >= 2; --dim) {
        const Index position = take(axes[dim].size);
        for (int operand = 0; operand < operands; ++operand) {
            block.operands[operand].data += position * axes[dim].strides[operand];
        }
    }
    return block;
}

namespace {

// For `flip`. Each row of the source runs backwards.
template <class Word>
void copy_reversed(const Block& block) {
    typedef Word Vector __attribute__((vector_size(16)));
    constexpr Index lanes = 16 / sizeof(Word);
    const Index rows = block.rows, columns = block.columns;
    for (Index row = 0; row < rows; ++row) {
        char* target = block.operands[0].data + row * block.operands[0].row_stride;
        const char* source = block.operands[1].data + row * block.operands[1].row_stride;
        Index at = 0;
        _Pragma("GCC unroll 4") for (Vector read, turned; at + lanes <= columns; at += lanes) {
            std::memcpy(&read, source - (at + lanes - 1) * sizeof(Word), sizeof read);
#ifdef __clang__
            if constexpr (lanes == 4) turned = __builtin_shufflevector(read, read, 3, 2, 1, 0);
#else
            if constexpr (lanes == 4) turned = __builtin_shuffle(read, Vector{3, 2, 1, 0});
#endif
            if constexpr (lanes == 2) turned = Vector{read[1], read[0]};
            std::memcpy(target + at * sizeof(Word), &turned, sizeof turned);
        }
        for (; at < columns; ++at) std::memcpy(target + at * sizeof(Word), source - at * sizeof(Word), sizeof(Word));
    }
}

}  // namespace

void Copy::run(char* target, const char* source) const {
    char* const data[] = {target, const_cast<char*>(source)};
    const double cycles = (from == to ? 0.06 * item_size : 0.25) * double(iteration.elements());
    iteration.for_each_block(data, threads_for(cycles), [&](const Block& block, int) {
        if (from == to && (item_size == 4 || item_size == 8) && block.operands[0].step == item_size &&
            block.operands[1].step == -item_size)
            return item_size == 4 ? copy_reversed<uint32_t>(block) : copy_reversed<uint64_t>(block);
        if (from == to) return compute(CopyBlock{block, item_size});
        compute(ConvertBlock{block, to, from});
    });
}

}  // namespace pullback
