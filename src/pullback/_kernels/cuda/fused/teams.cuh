// Reductions in a fixed order. A group is the elements behind one result, and a team is the threads that read it.
// A long group may be split into shares, one for each blockIdx.y, whose results a second launch combines.
struct Groups {
    Layout<2> starts;  // a group's first element, and its slot among the results
    Index length, share;
    Index team_size, spacing;     // powers of two; a team's threads lie `spacing` apart in their block
    Index row, row_stride, step;  // a group is rows of `row` elements
    Index hop, leap;              // what `team_size` positions add to the column and, within a row, to the offset
};

// Every thread of the block must call this. Each gets the result of its team.
template <class V, class Combine>
DEVICE V combine_among(int team_size, int spacing, V value, Combine combine) {
    __shared__ V exchange[BLOCK];
    for (int distance = spacing * team_size / 2; distance >= spacing; distance /= 2) {
        V other;
        if (distance < 32) {
            other = __shfl_xor_sync(0xffffffffu, value, distance);
        } else {
            __syncthreads();
            exchange[threadIdx.x] = value;
            __syncthreads();
            other = exchange[threadIdx.x ^ distance];
        }
        value = combine(value, other);
    }
    return value;
}

// The spare teams of the last block have no elements, but still take part in `sum` and `peak`.
struct Team {
    const Groups& groups;
    int size, spacing, member;
    bool is_active;
    Index start, slot;
    Index count;  // of the elements in this team's share
    Index turns, first_position, first_column, first_offset;

    DEVICE explicit Team(const Groups& given) : groups(given), size((int)given.team_size), spacing((int)given.spacing) {
        const int thread = (int)threadIdx.x;
        member = thread / spacing % size;
        const Index group = (Index)blockIdx.x * (BLOCK / size) + (spacing == 1 ? thread / size : thread % spacing);
        is_active = group < groups.starts.count;
        Index offsets[2];
        groups.starts.locate(is_active ? group : 0, offsets);
        start = offsets[0];
        slot = offsets[1];
        count = is_active ? count_of_share(blockIdx.y) : 0;
        turns = (count - member + size - 1) / size;
        first_position = blockIdx.y * groups.share + member;
        first_column = first_position % groups.row;
        first_offset = start + first_position / groups.row * groups.row_stride + first_column * groups.step;
    }

    DEVICE Index count_of_share(Index split) const {
        return smaller(groups.share, groups.length - split * groups.share);
    }
    DEVICE bool is_leader() const { return is_active && member == 0; }

    // Where the result of a share lies in an array of [splits, groups].
    DEVICE Index slot_of_share(Index split) const { return split * groups.starts.count + slot; }

    // Calls visit(offset, position in the group) for this thread's elements.
    template <class Visit>
    DEVICE void each(Visit visit) const {
        Index position = first_position, column = first_column, offset = first_offset;
        const Index to_next_row = groups.row_stride - groups.row * groups.step;
#pragma unroll 4
        for (Index turn = 0; turn < turns; ++turn) {
            visit(offset, position);
            position += size;
            column += groups.hop;
            const bool wraps = column >= groups.row;
            column -= wraps ? groups.row : 0;
            offset += groups.leap + (wraps ? to_next_row : 0);
        }
    }

    // Calls visit(split) for this thread's part of the group's shares.
    template <class Visit>
    DEVICE void each_share(Visit visit) const {
        for (Index split = member; split < (Index)gridDim.y; split += size) visit(split);
    }

    template <class V>
    DEVICE V sum(V value) const {
        return combine_among(size, spacing, value, [](V a, V b) { return a + b; });
    }
    template <class V>
    DEVICE V peak(V value) const {
        return combine_among(size, spacing, value, [](V a, V b) { return larger(a, b); });
    }
};
