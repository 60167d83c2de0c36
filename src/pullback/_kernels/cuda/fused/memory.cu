// Copying and converting into arrays of T. A plain copy is that of the unsigned type of the same size.
template <class Source>
DEVICE T converted(Source x) {
    return T(Real(x));
}

#if !FLOATING
// As on the host, a float reaches a narrow integer through a wide one, and wraps.
constexpr bool is_bool = T(2) == T(1);
DEVICE T converted(double x) { return is_bool || x >= 0x1p63 ? T(x) : T((Index)x); }
DEVICE T converted(float x) { return is_bool || x >= 0x1p63f ? T(x) : T((Index)x); }
#endif
DEVICE T converted(Half x) { return converted(float(x)); }
DEVICE T converted(BFloat x) { return converted(float(x)); }

// Reads the source as the type at position `wanted` of the list.
template <class Source, class... Others>
DEVICE void load_converted(Index wanted, const Run<2>& run, const void* source, T (&values)[RUN]) {
    if (wanted == 0) {
        Source given[RUN];
        run.load(1, static_cast<const Source*>(source), given);
        FOR_EACH_LANE(lane) values[lane] = converted(given[lane]);
    } else if constexpr (sizeof...(Others) > 0) {
        load_converted<Others...>(wanted - 1, run, source, values);
    }
}

KERNEL convert(const Runs<2> runs, T* out, const void* source, Index source_type) {
    FOR_EACH_ITEM(item, runs.starts.count) {
        const Run<2> run(runs, item);
        T values[RUN] = {};
        load_converted<SOURCE_TYPES>(source_type, run, source, values);
        run.store(0, out, values);
    }
}

#if !FLOATING
// Without a source, every element gets `bits`.
KERNEL copy_bits(const Runs<2> runs, T* out, const T* source, Word bits) {
    FOR_EACH_ITEM(item, runs.starts.count) {
        const Run<2> run(runs, item);
        T values[RUN];
        FOR_EACH_LANE(lane) values[lane] = T(bits);
        if (source) run.load(1, source, values);
        run.store(0, out, values);
    }
}
#endif
