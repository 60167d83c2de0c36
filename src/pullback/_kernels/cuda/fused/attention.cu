// The softmax of attention, in place on contiguous products of queries and keys. A group is one query's row.
struct Scores {
    const T *products, *bias;  // the bias of this row, if any
    Index bias_step, visible;
    Real scale;

    DEVICE Real at(Index offset, Index key) const {
        if (key >= visible) return -infinite();
        return bias ? products[offset] * scale + bias[key * bias_step] : products[offset] * scale;
    }
};

// Under a causal mask, `queries` is how many each head has. Otherwise it is 0.
DEVICE Index visible_keys(const Team& team, Index queries) {
    return queries ? team.slot % queries + 1 : team.groups.length;
}

// A fully masked row gets weights of 0, and a logsumexp of 0.
KERNEL weigh_scores(const Groups groups, T* products, const T* bias, Index bias_step, Index queries, double scale,
                    const Layout<1> rows, T* logsumexp) {
    const Team team(groups);
    Index row[1];
    rows.locate(team.slot, row);
    const Scores scores = {products, bias ? bias + row[0] : nullptr, bias_step, visible_keys(team, queries),
                           Real(scale)};
    Real peak = -infinite(), total = 0;
    team.each([&](Index at, Index key) { peak = larger(peak, scores.at(at, key)); });
    peak = team.peak(peak);
    const bool is_masked = peak == -infinite();
    if (is_masked) peak = 0;
    team.each([&](Index at, Index key) {
        products[at] = exp(scores.at(at, key) - peak);
        total += products[at];
    });
    total = team.sum(total);
    if (is_masked) total = 1;
    team.each([&](Index at, Index) { products[at] /= total; });
    if (team.is_leader()) logsumexp[team.slot] = peak + log(total);
}

// Turns `products` into the weights, and `slopes` from the gradient of those into that of the products.
// The layout locates a row of the bias, of `g` and of `out`.
KERNEL weigh_scores_backward(const Groups groups, T* __restrict__ products, const T* bias, Index bias_step,
                             Index queries, double scale, const Layout<3> rows, const T* logsumexp,
                             T* __restrict__ slopes, Index width, const T* g, Index g_step, const T* out,
                             Index out_step) {
    const Team team(groups);
    Index row[3];
    rows.locate(team.slot, row);
    const Scores scores = {products, bias ? bias + row[0] : nullptr, bias_step, visible_keys(team, queries),
                           Real(scale)};
    Real expected = 0;
    for (Index i = team.member; i < width; i += team.size)
        expected += g[row[1] + i * g_step] * out[row[2] + i * out_step];
    expected = team.sum(expected);
    const Real log_total = logsumexp[team.slot];
    team.each([&](Index at, Index key) {
        const Real weight = exp(scores.at(at, key) - log_total);
        products[at] = weight;
        slopes[at] = weight * (slopes[at] - expected) * scores.scale;
    });
}
