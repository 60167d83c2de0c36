// Kernels that select by a mask or by place: the true elements of a mask, runs, and the triangles of matrices.
#include <cstring>

#include "binding/planner.h"

namespace pullback {
namespace {

// Writes the coordinates of the `count` true elements. No branch depends on a single element.
void list_places(const Sizes& shape, Index elements, Index count, const uint8_t* mask, int64_t* places) {
    constexpr Index piece = 1024;
    const int last = shape.size() - 1;
    const Index columns = shape[last];
    Index row[max_dims] = {};
    uint16_t found[piece];
    for (const uint8_t* end = mask + elements; mask < end; mask += columns) {
        for (Index start = 0; start < columns; start += piece) {
            const Index size = std::min(piece, columns - start);
            Index hits = 0, at = 0;
            for (uint64_t word; at + 8 <= size; at += 8) {
                if (std::memcpy(&word, mask + start + at, 8); word == 0) continue;
                UNROLLED_FOR (Index i = at; i < at + 8; ++i) found[hits] = uint16_t(i), hits += mask[start + i] != 0;
            }
            for (; at < size; ++at) found[hits] = uint16_t(at), hits += mask[start + at] != 0;
            require((count -= hits) >= 0);
            for (int axis = 0; axis < last; ++axis) {
                for (Index i = 0, place = row[axis]; i < hits; ++i) places[i * (last + 1) + axis] = place;
            }
            for (Index i = 0; i < hits; ++i) places[i * (last + 1) + last] = start + found[i];
            places += hits * (last + 1);
        }
        for (int axis = last - 1; axis >= 0 && ++row[axis] == shape[axis]; --axis) row[axis] = 0;
    }
    require(count == 0);
}

bool is_mask(const Operand& mask) { return mask && mask.type == NPY_BOOL && mask.ndim > 0 && mask.elements() > 0; }

PyObject* true_places(Planner& planner) {
    planner.expect(2);
    if (!is_mask(planner.array(0))) return decline();
    const Operand mask = planner.contiguous(planner.array(0));
    const Index count = planner.integer(1);
    require(0 <= count && count <= mask.elements());
    const Operand places = planner.output(NPY_INT64, {count, mask.ndim});
    return planner.run(mask.elements(), list_places, mask.shape(), mask.elements(), count, mask, places);
}

PyObject* true_ranks(Planner& planner) {
    planner.expect(2);
    if (!is_mask(planner.array(0))) return decline();
    const Operand mask = planner.contiguous(planner.array(0)), ranks = planner.output(NPY_INT64, mask.shape());
    const auto run = [](Index elements, Index supply, const uint8_t* mask, int64_t* ranks) {
        Index count = 0;
        for (Index i = 0; i < elements; ++i) ranks[i] = (count += mask[i] != 0) - 1;
        require(count <= supply);
    };
    return planner.run(mask.elements(), run, mask.elements(), planner.integer(1), mask, ranks);
}

// The value and the length of each of the `count` runs of equal neighbours. No branch depends on a single element.
PyObject* run_lengths(Planner& planner) {
    planner.expect(2);
    const Operand x = planner.contiguous<int64_t>(0);
    const Index count = planner.integer(1);
    require(x.ndim == 1 && 0 < count && count <= x.elements());
    const Operand values = planner.output(NPY_INT64, {count}), lengths = planner.output(NPY_INT64, {count});
    const auto run = [](Index elements, Index count, const int64_t* x, int64_t* values, int64_t* lengths) {
        Index current = 0, length = 0;
        for (int64_t at = 0, previous = x[0]; at < elements; previous = x[at++]) {
            const bool continues = x[at] == previous;
            require((current += !continues) < count);
            length = (length & -Index(continues)) + 1;
            values[current] = x[at], lengths[current] = length;
        }
        require(current == count - 1);
    };
    return planner.run(x.elements(), run, x.elements(), count, x, values, lengths);
}

struct Triangle {
    Index lines, rows, columns, item_size;
    Index first_upper;  // the first column of row 0 that lies above the cut
    bool keeps_upper;

    // `filler` is null for zeros.
    void run(const char* source, const char* filler, char* target) const {
        constexpr char zeros[8] = {};
        require(!filler || std::memcmp(filler, zeros, item_size) == 0);
        const Index bytes = columns * item_size;
        parallel_ranges(
            lines, threads_for(double(lines) * (10 + 0.05 * double(bytes))), 1, [&](Index line, Index end, int) {
                for (Index row = line % rows; line < end; ++line, row = row + 1 == rows ? 0 : row + 1) {
                    const Index cut = std::clamp<Index>(first_upper + row, 0, columns) * item_size;
                    const Index kept = line * bytes + (keeps_upper ? cut : 0), size = keeps_upper ? bytes - cut : cut;
                    std::memcpy(target + kept, source + kept, size);
                    std::memset(target + line * bytes + (keeps_upper ? 0 : cut), 0, bytes - size);
                }
            });
    }
};

PyObject* triangle(Planner& planner) {
    planner.expect(4);
    const Operand given = planner.array(0), filler = planner.array(1);
    if (!given || given.ndim < 2 || given.elements() == 0) return decline();
    if (filler ? filler.ndim || filler.type != given.type : !PyLong_Check(planner[1]) || planner.flag(1))
        return decline();
    const Operand source = planner.contiguous(given), result = planner.output_like(source);
    const Index rows = source.size(-2), columns = source.size(-1),
                offset = std::clamp(planner.integer(2), -rows, columns);
    const bool is_upper = planner.flag(3);
    const Triangle shape{source.elements() / columns, rows, columns, source.item_size, offset + !is_upper, is_upper};
    return planner.run(source.elements(), &Triangle::run, shape, source, filler, result);
}

// The rows, and then the columns, of the elements in a triangle.
PyObject* triangle_places(Planner& planner) {
    planner.expect(4);
    const Index rows = planner.integer(0), columns = planner.integer(1);
    require(0 <= rows && rows < Index(1) << 24 && 0 <= columns && columns < Index(1) << 32);
    const bool is_upper = planner.flag(3);
    const Index first_upper = std::clamp(planner.integer(2), -rows, columns) + !is_upper;
    Index count = 0;
    for (Index row = 0; row < rows; ++row) count += std::clamp<Index>(first_upper + row, 0, columns);
    if (is_upper) count = rows * columns - count;
    const auto run = [](Index rows, Index columns, Index first_upper, bool is_upper, Index count, int64_t* places) {
        typedef int64_t Pair __attribute__((vector_size(16)));
        for (Index row = 0; row < rows; ++row) {
            const Index cut = std::clamp<Index>(first_upper + row, 0, columns), end = is_upper ? columns : cut;
            Index column = is_upper ? cut : 0;
            for (Pair same = {row, row}, next = {column, column + 1}; column + 2 <= end; column += 2, next += 2) {
                std::memcpy(places, &same, sizeof same);
                std::memcpy(places + count, &next, sizeof next);
                places += 2;
            }
            if (column < end) places[count] = column, *places++ = row;
        }
    };
    return planner.run(count, run, rows, columns, first_upper, is_upper, count, planner.output(NPY_INT64, {2, count}));
}

BIND(true_places);
BIND(true_ranks);
BIND(run_lengths);
BIND(triangle);
BIND(triangle_places);

}  // namespace
}  // namespace pullback
