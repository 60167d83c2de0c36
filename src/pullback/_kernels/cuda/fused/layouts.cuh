// Finding elements in strided arrays. layouts.py fills these structs, whose axes go from the innermost outwards.
#define FOR_EACH_ITEM(item, count) \
    for (Index item = (Index)blockIdx.x * BLOCK + threadIdx.x; item < (count); item += (Index)gridDim.x * BLOCK)

template <int Operands>
struct Layout {
    Index count, ndim;
    struct {
        Index size, strides[Operands];
    } axes[MAX_DIMS];

    // Sets each operand's offset, and returns the coordinate along the innermost axis.
    DEVICE Index locate(Index item, Index (&offsets)[Operands]) const {
        Index innermost = 0;
#pragma unroll
        for (int operand = 0; operand < Operands; ++operand) offsets[operand] = 0;
#pragma unroll
        for (int dim = 0; dim < MAX_DIMS; ++dim) {
            const bool is_last = dim + 1 == ndim;
            Index outer = 0;
            if (!is_last) outer = item / axes[dim].size;
            const Index coordinate = item - outer * axes[dim].size;
            if (dim == 0) innermost = coordinate;
#pragma unroll
            for (int operand = 0; operand < Operands; ++operand) {
                offsets[operand] += coordinate * axes[dim].strides[operand];
            }
            if (is_last) break;
            item = outer;
        }
        return innermost;
    }
};

// The innermost axis is cut into runs of RUN elements, the last of which may be short.
template <int Operands>
struct Runs {
    Layout<Operands> starts;
    Index length, steps[Operands];
};

// What one instruction can move, if it is aligned.
template <class Stored>
struct alignas(sizeof(Stored) * RUN < 16 ? sizeof(Stored) * RUN : 16) Pack {
    Stored items[RUN];
};

#define FOR_EACH_LANE(lane) _Pragma("unroll") for (int lane = 0; lane < RUN; ++lane)

template <int Operands>
struct Run {
    Index offsets[Operands], steps[Operands];
    int length;

    DEVICE Run(const Runs<Operands>& runs, Index item) {
        length = (int)smaller<Index>(runs.length - RUN * runs.starts.locate(item, offsets), RUN);
#pragma unroll
        for (int operand = 0; operand < Operands; ++operand) steps[operand] = runs.steps[operand];
    }

    template <class Stored>
    DEVICE bool is_packed(int operand, const Stored* first) const {
        return steps[operand] == 1 && length == RUN && (Word)first % alignof(Pack<Stored>) == 0;
    }

    // The lanes beyond a short run repeat its first element.
    template <class Stored, class Value>
    DEVICE void load(int operand, const Stored* array, Value (&values)[RUN]) const {
        const Stored* first = array + offsets[operand];
        Pack<Stored> pack;
        if (is_packed(operand, first)) {
            pack = *reinterpret_cast<const Pack<Stored>*>(first);
        } else {
            FOR_EACH_LANE(lane) pack.items[lane] = first[lane < length ? lane * steps[operand] : 0];
        }
        FOR_EACH_LANE(lane) values[lane] = Value(pack.items[lane]);
    }

    template <class Stored, class Value>
    DEVICE void store(int operand, Stored* array, const Value (&values)[RUN]) const {
        Stored* first = array + offsets[operand];
        Pack<Stored> pack;
        FOR_EACH_LANE(lane) pack.items[lane] = Stored(values[lane]);
        if (is_packed(operand, first)) {
            *reinterpret_cast<Pack<Stored>*>(first) = pack;
        } else {
            FOR_EACH_LANE(lane) {
                if (lane < length) first[lane * steps[operand]] = pack.items[lane];
            }
        }
    }
};
