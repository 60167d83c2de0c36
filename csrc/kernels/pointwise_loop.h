// Turns a function of vectors into a loop over a Block.
#pragma once

#include "kernels/problems.h"
#include "simd/bools.h"

namespace pullback::ISA {

// How a parameter or result type lies in memory.
template <class V>
struct Stored {
    using T = Element<V>;
    static constexpr bool is_bool = false;
    static constexpr Index lanes = lanes_of<V>, item_size = sizeof(T);

    template <class Lanes>
    static INLINE V read(const char* source, Lanes count) {
        return load(reinterpret_cast<const T*>(source), count);
    }
    template <class Lanes>
    static INLINE void write(char* target, V value, Lanes count) {
        store(reinterpret_cast<T*>(target), value, count);
    }
    static INLINE void repeat(char* target, const char* item) {
        write(target, splat<V>(*reinterpret_cast<const T*>(item)), Whole{});
    }
};

template <class V>
struct Stored<Bools<V>> {
    static constexpr bool is_bool = true;
    static constexpr Index lanes = lanes_of<V>, item_size = 1;

    template <class Lanes>
    static INLINE Bools<V> read(const char* source, Lanes count) {
        return load_bools<V>(source, count);
    }
    template <class Lanes>
    static INLINE void write(char* target, Bools<V> value, Lanes count) {
        store_bools(target, value, count);
    }
    static INLINE void repeat(char* target, const char* item) { std::memset(target, *item, lanes); }
};

// Walks along one row of an input. A broadcast one rereads a vector of copies, so one loop serves every combination.
template <class Parameter>
struct Cursor {
    const char* at;
    Index advance;

    INLINE Cursor(const Block::Operand& operand, Index row, char* copies)
        : at(operand.data + row * operand.row_stride), advance(operand.step * Stored<Parameter>::lanes) {
        if (advance == 0) {
            Stored<Parameter>::repeat(copies, at);
            at = copies;
        }
    }

    INLINE Parameter next() {
        const Parameter value = Stored<Parameter>::read(at, Whole{});
        at += advance;
        return value;
    }

    INLINE Parameter last(Index count) const { return Stored<Parameter>::read(at, count); }
};

template <auto Function>
struct PointwiseLoop;

template <class Result, class... Parameters, Result (*Function)(Parameters...)>
struct PointwiseLoop<Function> {
    static constexpr int arity = sizeof...(Parameters);
    static constexpr bool returns_bool = Stored<Result>::is_bool;

    static constexpr int mask_position() {
        constexpr bool is_mask[] = {Stored<Parameters>::is_bool...};
        for (int position = 0; position < arity; ++position) {
            if (is_mask[position]) return position;
        }
        return -1;
    }

    static void run(const Block& block) { run_rows(block, std::index_sequence_for<Parameters...>()); }

  private:
    template <size_t... Position>
    static INLINE void run_rows(const Block& block, std::index_sequence<Position...>) {
        alignas(vector_bytes) char copies[arity][vector_bytes];
        const Index rows = block.rows, columns = block.columns;
        const Block::Operand out = block.operands[0], inputs[] = {block.operands[Position + 1]...};
        for (Index row = 0; row < rows; ++row) {
            run_row(out.data + row * out.row_stride, columns,
                    Cursor<Parameters>(inputs[Position], row, copies[Position])...);
        }
    }

    static INLINE void run_row(char* out, Index count, Cursor<Parameters>... inputs) {
        using Output = Stored<Result>;
        for (; count >= Output::lanes; count -= Output::lanes, out += Output::lanes * Output::item_size) {
            Output::write(out, Function(inputs.next()...), Whole{});
        }
        if (count > 0) Output::write(out, Function(inputs.last(count)...), count);
    }
};

template <auto Single, auto Double>
constexpr PointwiseOp describe_op(const char* name, float cycles, void (*integer_loop)(const Block&)) {
    using Loop = PointwiseLoop<Single>;
    return {name,
            Loop::arity,
            Loop::mask_position(),
            Loop::returns_bool,
            cycles,
            {Loop::run, PointwiseLoop<Double>::run, integer_loop}};
}

}  // namespace pullback::ISA
