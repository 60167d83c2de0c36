// Sliding windows over contiguous planes of three axes: pooling, and the matrices of patches behind convolution.
// windows.py makes sure that whatever counts within one plane fits an int.
struct Axis {
    int input, output, kernel, stride, padding, dilation;
    int tap_step, output_step;  // between the (tap, output) pairs that meet one input

    DEVICE int input_at(int place, int tap) const { return place * stride - padding + tap * dilation; }
    DEVICE bool holds(int place) const { return place >= 0 && place < input; }
};

struct Place {
    int z, y, x;

    DEVICE Place(int position, int height, int width)
        : z(position / width / height), y(position / width % height), x(position % width) {}
};

struct Windows {
    Axis z, y, x;
    int inputs, outputs, taps;

    // Calls visit(tap, input position), with -1 for the padding.
    template <class Visit>
    DEVICE void each_tap(Place output, Visit visit) const {
        int tap = 0;
        for (int i = 0; i < z.kernel; ++i) {
            const int layer = z.input_at(output.z, i);
            for (int j = 0; j < y.kernel; ++j) {
                const int row = y.input_at(output.y, j);
                const bool is_inside = z.holds(layer) && y.holds(row);
                for (int k = 0; k < x.kernel; ++k) {
                    const int column = x.input_at(output.x, k);
                    visit(tap++, is_inside && x.holds(column) ? (layer * y.input + row) * x.input + column : -1);
                }
            }
        }
    }
};

// The windows that cover one input along one axis: the first tap that can meet it, and that window's place.
struct Cover {
    int tap, output;

    DEVICE Cover(const Axis& axis, int input) : tap(0), output(input + axis.padding) {
        if (axis.stride == 1) return;
        for (; tap < axis.kernel && output % axis.stride != 0; ++tap) output -= axis.dilation;
        output /= axis.stride;
    }

    template <class Visit>
    DEVICE void each(const Axis& axis, Visit visit) const {
        for (int t = tap, o = output; t < axis.kernel && o >= 0; t += axis.tap_step, o -= axis.output_step) {
            if (o < axis.output) visit(t, o);
        }
    }
};

// Where the patches lie: [image, channel * taps + tap, position - first], for `count` of the output positions.
// A thread finds its place once, and then serves every `lanes`-th plane.
struct Patches {
    Index planes, channels, lanes, first, count, image_stride, channel_stride, tap_stride;

    DEVICE Index start_of(Index plane) const {
        return plane / channels * image_stride + plane % channels * channel_stride;
    }
};

KERNEL unfold(const Windows w, const Patches patches, const T* __restrict__ x, T* __restrict__ columns) {
    FOR_EACH_ITEM(item, patches.lanes * patches.count) {
        const Index position = item % patches.count;
        const Place place((int)(patches.first + position), w.y.output, w.x.output);
        for (Index plane = item / patches.count; plane < patches.planes; plane += patches.lanes) {
            const T* source = x + plane * w.inputs;
            T* target = columns + patches.start_of(plane) + position;
            w.each_tap(place, [&](int tap, int at) { target[tap * patches.tap_stride] = at < 0 ? T(0) : source[at]; });
        }
    }
}

// The adjoint of `unfold`. Each input gathers its own terms. Patches after the first ones add to `dx`.
KERNEL fold(const Windows w, const Patches patches, const T* __restrict__ columns, T* __restrict__ dx) {
    FOR_EACH_ITEM(item, patches.lanes * w.inputs) {
        const int input = (int)(item % w.inputs);
        const Place place(input, w.y.input, w.x.input);
        const Cover layers(w.z, place.z), rows(w.y, place.y), cells(w.x, place.x);
        for (Index plane = item / w.inputs; plane < patches.planes; plane += patches.lanes) {
            const T* source = columns + patches.start_of(plane);
            Real total = patches.first > 0 ? Real(dx[plane * w.inputs + input]) : Real(0);
            layers.each(w.z, [&](int i, int layer) {
                rows.each(w.y, [&](int j, int row) {
                    cells.each(w.x, [&](int k, int column) {
                        const int position = (layer * w.y.output + row) * w.x.output + column - (int)patches.first;
                        if (position < 0 || position >= (int)patches.count) return;
                        total += Real(source[((i * w.y.kernel + j) * w.x.kernel + k) * patches.tap_stride + position]);
                    });
                });
            });
            dx[plane * w.inputs + input] = T(total);
        }
    }
}

KERNEL sum_pool(const Windows w, Index size, const T* x, T* y) {
    FOR_EACH_ITEM(item, size) {
        const T* source = x + item / w.outputs * w.inputs;
        Real total = 0;
        w.each_tap(Place((int)(item % w.outputs), w.y.output, w.x.output), [&](int, int at) {
            if (at >= 0) total += Real(source[at]);
        });
        y[item] = T(total);
    }
}

// The first maximum or the last NaN of each window.
KERNEL max_pool(const Windows w, Index size, const T* x, T* y, Index* indices) {
    FOR_EACH_ITEM(item, size) {
        const T* source = x + item / w.outputs * w.inputs;
        Real best = -infinite();
        int winner = -1;
        w.each_tap(Place((int)(item % w.outputs), w.y.output, w.x.output), [&](int, int at) {
            if (at < 0) return;
            const Real value = Real(source[at]);
            if (winner < 0 || value > best || value != value) {
                best = value;
                winner = at;
            }
        });
        y[item] = T(best);
        indices[item] = winner;
    }
}

// The stretch of a plane's outputs that holds all that one input won. It counts from both ends, so zeros are empty.
struct Wins {
    int end, begin_from_end;
};

KERNEL bound_wins(Index planes, Index inputs, Index outputs, const Index* indices, Wins* wins, Index* fault,
                  Index* any_failed) {
    FOR_EACH_ITEM(item, planes * outputs) {
        const Index winner = indices[item], output = item % outputs;
        if (winner < -1 || winner >= inputs) {
            report_fault(fault, any_failed, winner);
        } else if (winner >= 0) {
            Wins* own = wins + item / outputs * inputs + winner;
            atomicMax(&own->end, (int)(output + 1));
            atomicMax(&own->begin_from_end, (int)(outputs - output));
        }
    }
}

KERNEL sum_wins(Index planes, Index inputs, Index outputs, const Index* indices, const Wins* wins, const T* g, T* dx) {
    FOR_EACH_ITEM(item, planes * inputs) {
        const Index start = item / inputs * outputs, input = item % inputs;
        const Wins own = wins[item];
        Real total = 0;
        for (Index at = start + outputs - own.begin_from_end; at < start + own.end; ++at) {
            if (indices[at] == input) total += Real(g[at]);
        }
        dx[item] = T(total);
    }
}
