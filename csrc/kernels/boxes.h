// Rectangular parts of an image, for convolution and pooling.
#pragma once

#include "kernels/copy.h"

namespace pullback::ISA {

constexpr Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

// Also describes memory: a box's positions lie in C order.
struct Box {
    Index origin[3], extent[3];

    Index volume() const { return extent[0] * extent[1] * extent[2]; }
    Index offset_of(const Index (&point)[3]) const {
        return ((point[0] - origin[0]) * extent[1] + point[1] - origin[1]) * extent[2] + point[2] - origin[2];
    }
    Index stride(int dim) const { return dim == 2 ? 1 : dim == 1 ? extent[2] : extent[1] * extent[2]; }
};

inline Box input_plane(const Windows& s) { return {{}, {s.axes[0].input, s.axes[1].input, s.axes[2].input}}; }
inline Box output_plane(const Windows& s) { return {{}, {s.axes[0].output, s.axes[1].output, s.axes[2].output}}; }
inline Box kernel_box(const Windows& s) { return {{}, {s.axes[0].kernel, s.axes[1].kernel, s.axes[2].kernel}}; }

inline Box intersection(const Box& a, const Box& b) {
    Box common;
    for (int dim = 0; dim < 3; ++dim) {
        common.origin[dim] = std::max(a.origin[dim], b.origin[dim]);
        const Index end = std::min(a.origin[dim] + a.extent[dim], b.origin[dim] + b.extent[dim]);
        common.extent[dim] = std::max<Index>(0, end - common.origin[dim]);
    }
    return common;
}

// The inputs, padding included, that a box of outputs reads.
inline Box inputs_under(const Windows& s, const Box& outputs) {
    Box inputs;
    for (int dim = 0; dim < 3; ++dim) {
        inputs.origin[dim] = outputs.origin[dim] * s.axes[dim].stride - s.axes[dim].padding;
        inputs.extent[dim] = s.axes[dim].reach(outputs.extent[dim]);
    }
    return inputs;
}

// The q for which q * stride + shift lies in [begin, begin + extent), as the axis `dim` of `box`.
inline void solve_axis(Box& box, int dim, Index stride, Index shift, Index begin, Index extent) {
    box.origin[dim] = -floor_div(shift - begin, stride);
    box.extent[dim] = floor_div(begin + extent - 1 - shift, stride) + 1 - box.origin[dim];
}

// The outputs whose windows span any of a box of inputs.
inline Box outputs_over(const Windows& s, const Box& inputs) {
    Box outputs;
    for (int dim = 0; dim < 3; ++dim) {
        const WindowAxis& axis = s.axes[dim];
        const Index span = axis.reach(1) - 1;
        solve_axis(outputs, dim, axis.stride, -axis.padding, inputs.origin[dim] - span, inputs.extent[dim] + span);
    }
    return intersection(outputs, output_plane(s));
}

// The largest extents of outputs_over for a box of these extents, wherever it lies.
inline Box most_outputs_over(const Windows& s, const Box& inputs) {
    Box outputs{};
    for (int dim = 0; dim < 3; ++dim) {
        const WindowAxis& axis = s.axes[dim];
        outputs.extent[dim] = std::min(axis.output, ceil_div(inputs.extent[dim] + axis.reach(1) - 1, axis.stride));
    }
    return outputs;
}

template <class Body>
INLINE void for_each_point(const Box& box, const Body& body) {
    Index point[3];
    for (point[0] = box.origin[0]; point[0] < box.origin[0] + box.extent[0]; ++point[0]) {
        for (point[1] = box.origin[1]; point[1] < box.origin[1] + box.extent[1]; ++point[1]) {
            for (point[2] = box.origin[2]; point[2] < box.origin[2] + box.extent[2]; ++point[2]) body(point);
        }
    }
}

// The same grid of points in two arrays, as rows.
struct Pairing {
    struct Side {
        Index first, strides[3];
    };
    Index counts[3];
    Side a, b;

    // The points of `part` in the arrays that `in_a` and `in_b` describe. Rows adjacent in both become one.
    static Pairing of(const Box& part, const Box& in_a, const Box& in_b) {
        Pairing pairing{{part.extent[0], part.extent[1], part.extent[2]},
                        {in_a.offset_of(part.origin), {in_a.stride(0), in_a.stride(1), 1}},
                        {in_b.offset_of(part.origin), {in_b.stride(0), in_b.stride(1), 1}}};
        for (int dim = 1; dim >= 0; --dim) {
            if (pairing.a.strides[dim] != pairing.counts[2] || pairing.b.strides[dim] != pairing.counts[2]) break;
            pairing.counts[2] *= pairing.counts[dim];
            pairing.counts[dim] = 1;
        }
        return pairing;
    }

    // The points q of `part` in `in_a`, paired with the points q * stride + shift in `in_b`.
    static Pairing strided(const Box& part, const Box& in_a, const Box& in_b, const Windows& s,
                           const Index (&shift)[3]) {
        Pairing pairing;
        Index corner[3];
        for (int dim = 0; dim < 3; ++dim) {
            corner[dim] = part.origin[dim] * s.axes[dim].stride + shift[dim];
            pairing.counts[dim] = part.extent[dim];
            pairing.a.strides[dim] = in_a.stride(dim);
            pairing.b.strides[dim] = in_b.stride(dim) * s.axes[dim].stride;
        }
        pairing.a.first = in_a.offset_of(part.origin);
        pairing.b.first = in_b.offset_of(corner);
        return pairing;
    }

    // Calls body(offset in a, offset in b, length).
    template <class Body>
    INLINE void for_each_row(const Body& body) const {
        const Pairing grid = *this;
        for (Index z = 0; grid.counts[2] > 0 && z < grid.counts[0]; ++z) {
            Index in_a = grid.a.first + z * grid.a.strides[0], in_b = grid.b.first + z * grid.b.strides[0];
            for (Index y = 0; y < grid.counts[1]; ++y, in_a += grid.a.strides[1], in_b += grid.b.strides[1]) {
                body(in_a, in_b, grid.counts[2]);
            }
        }
    }

    template <class T>
    INLINE void copy_to_a(T* target, const T* source) const {
        const Index step = b.strides[2];
        if (step == 1) return for_each_row([=](Index i, Index j, Index n) { copy_run(target + i, source + j, n); });
        for_each_row([=](Index i, Index j, Index n) { gather_run(target + i, source + j, step, n); });
    }

    template <class T>
    INLINE void copy_to_b(T* target, const T* source) const {
        const Index step = b.strides[2];
        if (step == 1) return for_each_row([=](Index i, Index j, Index n) { copy_run(target + j, source + i, n); });
        for_each_row([=](Index i, Index j, Index n) {
            for (Index x = 0; x < n; ++x) target[j + x * step] = source[i + x];
        });
    }

  private:
    template <class T>
    static INLINE void gather_run(T* target, const T* source, Index step, Index count) {
        if (step != 2) {
            for (Index x = 0; x < count; ++x) target[x] = source[x * step];
            return;
        }
        for (; count > width<T>; count -= width<T>, target += width<T>, source += 2 * width<T>) {
            store(target, shuffle<Alternate<0>>(load(source), load(source + width<T>)));
        }
        const Index span = 2 * count - 1;
        const Vec<T> high = span > width<T> ? load(source + width<T>, span - width<T>) : Vec<T>{};
        store(target, shuffle<Alternate<0>>(load(source, std::min(span, width<T>)), high), count);
    }
};

// Copies what `frame` covers of `channels` adjacent planes to `target`, which has a row for each point of the frame.
template <class T>
void pack_channels_last(T* target, Index pitch, const Box& frame, const T* planes, const Box& plane, Index channels) {
    Pairing::of(intersection(frame, plane), frame, plane).for_each_row([&](Index to, Index from, Index length) {
        pack_matrix<T>(target + to * pitch, pitch, {planes + from, 1, plane.volume()}, length, channels);
    });
}

// The reverse, for the points of `part`.
template <class T>
void unpack_channels_last(T* planes, const Box& plane, Index channels, const Box& part, const T* source, Index pitch,
                          const Box& frame) {
    Pairing::of(part, frame, plane).for_each_row([&](Index from, Index to, Index length) {
        copy_matrix<T>(planes + to, plane.volume(), {source + from * pitch, 1, pitch}, channels, length);
    });
}

// A box of each of several adjacent images.
struct Region {
    Index first_image, images;
    Box box;

    Index positions() const { return images * box.volume(); }
};

// Cuts a batch of planes into regions of at most `limit` positions: several whole images, or a part of one.
class Tiling {
  public:
    Region largest;

    Tiling(Index images, const Box& plane, Index limit) : largest{0, 1, plane}, images(images), plane(plane) {
        Index(&extent)[3] = largest.box.extent;
        while (largest.box.volume() > std::max<Index>(limit, 1)) {
            int dim = extent[0] >= extent[1] ? 0 : 1;
            if (extent[2] > 16 * extent[dim] || extent[dim] == 1) dim = 2;  // long rows copy fastest
            extent[dim] = ceil_div(plane.extent[dim], pieces[dim] += 1 + pieces[dim] / 16);
        }
        for (int dim = 0; dim < 3; ++dim) pieces[dim] = ceil_div(plane.extent[dim], extent[dim]);
        if (boxes() == 1) largest.images = even_piece(images, limit / plane.volume());
    }

    Index boxes() const { return pieces[0] * pieces[1] * pieces[2]; }
    Index count() const { return ceil_div(images, largest.images) * boxes(); }

    Region operator[](Index index) const {
        Region region = largest;
        for (int dim = 2; dim >= 0; index /= pieces[dim--]) {
            region.box.origin[dim] = index % pieces[dim] * largest.box.extent[dim];
        }
        region.box = intersection(region.box, plane);
        region.first_image = index * largest.images;
        region.images = std::min(largest.images, images - region.first_image);
        return region;
    }

  private:
    Index images;
    Box plane;
    Index pieces[3] = {1, 1, 1};
};

// Whether so many equal tasks keep the threads busy to the end.
constexpr bool is_balanced(Index tasks, int threads) { return tasks % threads == 0 || tasks >= 6 * threads; }

// Calls body(box, first plane, end plane, slot) on tasks that cover every box of every plane.
template <class Body>
void parallel_planes(const Tiling& boxes, Index planes, int threads, const Body& body) {
    const Index ranges = threads == 1 ? 1 : std::min<Index>(planes, 4 * threads);
    parallel_tasks(ranges * boxes.count(), threads, [&](Index task, int slot) {
        const Index range = task / boxes.count();
        body(boxes[task % boxes.count()].box, planes * range / ranges, planes * (range + 1) / ranges, slot);
    });
}

}  // namespace pullback::ISA
