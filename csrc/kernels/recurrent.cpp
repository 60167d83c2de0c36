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

}  // namespace

EXPORT_KERNEL(LstmCell)
EXPORT_KERNEL(LstmCellBackward)

}  // namespace pullback::ISA
