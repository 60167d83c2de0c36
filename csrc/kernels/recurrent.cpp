// The pointwise part of an LSTM cell.
#include "kernels/problems.h"
#include "simd/math.h"

namespace pullback::ISA {
namespace {

template <class T>
struct Cell {
    Vec<T> admit, retain, candidate, emit, c, c_new, squashed;

    INLINE Cell(const T* gates, Index hidden, const T* state, Index lanes)
        : admit(sigmoid(load(gates, lanes))),
          retain(sigmoid(load(gates + hidden, lanes))),
          candidate(tanh(load(gates + 2 * hidden, lanes))),
          emit(sigmoid(load(gates + 3 * hidden, lanes))),
          c(load(state, lanes)),
          c_new(retain * c + admit * candidate),
          squashed(tanh(c_new)) {}
};

// Calls body(offset in the gates, offset in the state, lanes) on each vector of the state.
template <class T, class Body>
void parallel_cells(Index rows, Index hidden, const Body& body) {
    parallel_ranges(rows, threads_for(1.5 * sizeof(T) * double(rows * hidden)), 1, [&](Index begin, Index end, int) {
        for (Index row = begin; row < end; ++row) {
            for (Index at = 0; at < hidden; at += width<T>) {
                body(4 * row * hidden + at, row * hidden + at, std::min(width<T>, hidden - at));
            }
        }
    });
}

template <class T>
void run(const LstmCell<T>& p) {
    parallel_cells<T>(p.rows, p.hidden, [&](Index gate, Index state, Index lanes) {
        const Cell<T> cell(p.gates + gate, p.hidden, p.c + state, lanes);
        store(p.c_new + state, cell.c_new, lanes);
        store(p.h + state, cell.emit * cell.squashed, lanes);
    });
}

template <class T>
void run(const LstmCellBackward<T>& p) {
    parallel_cells<T>(p.rows, p.hidden, [&](Index gate, Index state, Index lanes) {
        const auto [admit, retain, candidate, emit, c, c_new, squashed] =
            Cell<T>(p.gates + gate, p.hidden, p.c + state, lanes);
        const Vec<T> gh = load(p.gh + state, lanes);
        const Vec<T> dc_new = load(p.gc + state, lanes) + gh * emit * (1 - squashed * squashed);
        store(p.dgates + gate, dc_new * candidate * admit * (1 - admit), lanes);
        store(p.dgates + gate + p.hidden, dc_new * c * retain * (1 - retain), lanes);
        store(p.dgates + gate + 2 * p.hidden, dc_new * admit * (1 - candidate * candidate), lanes);
        store(p.dgates + gate + 3 * p.hidden, gh * squashed * emit * (1 - emit), lanes);
        store(p.dc + state, dc_new * retain, lanes);
    });
}

// The formulas are explained beside the reference.
template <class T>
void run(const LstmCellDoubleBackward<T>& p) {
    parallel_cells<T>(p.rows, p.hidden, [&](Index gate, Index state, Index lanes) {
        const auto [admit, retain, candidate, emit, c, c_new, squashed] =
            Cell<T>(p.gates + gate, p.hidden, p.c + state, lanes);
        const auto u = [&](int which) { return load(p.ugates + gate + which * p.hidden, lanes); };
        const Vec<T> gh = load(p.gh + state, lanes), uc = load(p.uc + state, lanes);
        const Vec<T> admit_slope = admit * (1 - admit), retain_slope = retain * (1 - retain);
        const Vec<T> candidate_slope = 1 - candidate * candidate, emit_slope = emit * (1 - emit);
        const Vec<T> squashed_slope = 1 - squashed * squashed;
        const Vec<T> admit_move = u(0) * admit_slope, retain_move = u(1) * retain_slope;
        const Vec<T> candidate_move = u(2) * candidate_slope, emit_move = u(3) * emit_slope;
        const Vec<T> move = admit_move * candidate + retain_move * c + candidate_move * admit + uc * retain;
        const Vec<T> total = load(p.gc + state, lanes) + gh * emit * squashed_slope;
        const Vec<T> bend = gh * squashed_slope * (emit_move - 2 * move * emit * squashed);
        const auto put = [&](int which, Vec<T> value) { store(p.dgates + gate + which * p.hidden, value, lanes); };
        put(0, admit_slope * (bend * candidate + total * (candidate_move + u(0) * candidate * (1 - 2 * admit))));
        put(1, retain_slope * (bend * c + total * (uc + u(1) * c * (1 - 2 * retain))));
        put(2, candidate_slope * (bend * admit + total * (admit_move - 2 * u(2) * admit * candidate)));
        put(3, emit_slope * gh * (move * squashed_slope + u(3) * squashed * (1 - 2 * emit)));
        store(p.dgh + state, move * emit * squashed_slope + emit_move * squashed, lanes);
        store(p.dgc + state, move, lanes);
        store(p.dc + state, bend * retain + total * retain_move, lanes);
    });
}

}  // namespace

EXPORT_KERNEL(LstmCell)
EXPORT_KERNEL(LstmCellBackward)
EXPORT_KERNEL(LstmCellDoubleBackward)

}  // namespace pullback::ISA
