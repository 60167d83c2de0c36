// Summaries of the bits of an array, whose T is unsigned.

// Without its sign, a NaN has greater bits than infinity.
KERNEL flag_nan(const Runs<1> runs, const T* x, Word infinity_bits, Index* flag) {
    FOR_EACH_ITEM(item, runs.starts.count) {
        T values[RUN];
        Run<1>(runs, item).load(0, x, values);
        FOR_EACH_LANE(lane) {
            if (T(T(values[lane] << 1) >> 1) > infinity_bits) *flag = 1;
        }
    }
}

// The layout's second operand is the position in C order. A sum of integers is the same in any order.
KERNEL checksum(const Layout<2> layout, const T* x, Word* result) {
    Word total = 0;
    FOR_EACH_ITEM(item, layout.count) {
        Index offsets[2];
        layout.locate(item, offsets);
        Word word = x[offsets[0]] + (Word)(offsets[1] + 1) * 0x9E3779B97F4A7C15ull;
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
        word = (word ^ word >> 27) * 0x94D049BB133111EBull;
        total += word ^ word >> 31;
    }
    total = combine_among(BLOCK, 1, total, [](Word a, Word b) { return a + b; });
    if (threadIdx.x == 0) atomicAdd(result, total);
}
