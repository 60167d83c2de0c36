// Walks broadcast operands of any layout as two-dimensional blocks.
#pragma once

#include "binding/call.h"

namespace pullback {

class Iteration {
  public:
    static constexpr Index block_elements = 8192;

    // Over the shape of views[0], in the order of its memory. Declines if another view does not broadcast to it.
    Iteration(const View* views, int count);

    Index elements() const { return total; }
    Index step(int operand) const { return axes[ndim - 1].strides[operand]; }
    Index largest_block() const { return rows * columns; }

    // Calls body(block, slot).
    template <class Body>
    void for_each_block(int threads, const Body& body) const {
        without_gil(double(total), [&] {
            parallel_ranges(blocks, threads, 1, [&](Index begin, Index end, int slot) {
                for (Index index = begin; index < end; ++index) body(block(index), slot);
            });
        });
    }

  private:
    struct Axis {
        Index size, strides[max_operands];
    };

    int operands, ndim = 0;
    char* data[max_operands];
    Axis axes[max_dims + 2];
    Index total = 1, rows = 0, columns = 0, row_blocks = 1, column_blocks = 1, blocks = 0;

    void merge_axes();
    bool choose_row_axis(const View* views);
    Block block(Index index) const;
};

// Broadcasts `source` into `target`, which has the same item size and does not overlap it.
void copy_view(const View& target, const View& source);

}  // namespace pullback
