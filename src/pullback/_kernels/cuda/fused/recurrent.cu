// The pointwise part of an LSTM cell. A row of `gates` holds the pre-activations i, f, g, o side by side.
struct Cell {
    Index first_gate;
    Real admit, retain, candidate, emit, old, fresh, squashed;

    DEVICE Cell(Index item, Index width, const T* gates, const T* c) : first_gate(item + item / width * 3 * width) {
        admit = sigmoid(Real(gates[first_gate]));
        retain = sigmoid(Real(gates[first_gate + width]));
        candidate = tanh(Real(gates[first_gate + 2 * width]));
        emit = sigmoid(Real(gates[first_gate + 3 * width]));
        old = Real(c[item]);
        fresh = retain * old + admit * candidate;
        squashed = tanh(fresh);
    }
};

KERNEL lstm_cell(Index size, Index width, const T* gates, const T* c, T* h_new, T* c_new) {
    FOR_EACH_ITEM(item, size) {
        const Cell cell(item, width, gates, c);
        h_new[item] = T(cell.emit * cell.squashed);
        c_new[item] = T(cell.fresh);
    }
}

KERNEL lstm_cell_backward(Index size, Index width, const T* gates, const T* c, const T* gh, const T* gc, T* dgates,
                          T* dc) {
    FOR_EACH_ITEM(item, size) {
        const Cell cell(item, width, gates, c);
        const Real dh = Real(gh[item]), dfresh = Real(gc[item]) + dh * cell.emit * (1 - cell.squashed * cell.squashed);
        T* own = dgates + cell.first_gate;
        own[0] = T(dfresh * cell.candidate * cell.admit * (1 - cell.admit));
        own[width] = T(dfresh * cell.old * cell.retain * (1 - cell.retain));
        own[2 * width] = T(dfresh * cell.admit * (1 - cell.candidate * cell.candidate));
        own[3 * width] = T(dh * cell.squashed * cell.emit * (1 - cell.emit));
        dc[item] = T(dfresh * cell.retain);
    }
}
