// Sums, extremes, scans and softmax.
enum class Reducer { sum, amax, amin };

// With several shares, their results go to `partials`. A minimum is the negated maximum of the negated elements.
template <class Source>
DEVICE void reduce_groups(const Groups& groups, Reducer reducer, const Source* x, T* out, Real* partials) {
    const Team team(groups);
    Real result;
    if (reducer == Reducer::sum) {
        Real total = 0;
        team.each([&](Index at, Index) { total += Real(x[at]); });
        result = team.sum(total);
    } else {
        const Real sign = reducer == Reducer::amax ? 1 : -1;
        Real peak = -infinite();
        team.each([&](Index at, Index) { peak = larger(peak, sign * Real(x[at])); });
        result = sign * team.peak(peak);
    }
    if (!team.is_leader()) return;
    if (partials) {
        partials[team.slot_of_share(blockIdx.y)] = result;
    } else {
        out[team.slot] = T(result);
    }
}

KERNEL reduce_elements(const Groups groups, Index reducer, const T* x, T* out, Real* partials) {
    reduce_groups(groups, Reducer(reducer), x, out, partials);
}

KERNEL reduce_partials(const Groups groups, Index reducer, const Real* partials, T* out) {
    reduce_groups(groups, Reducer(reducer), partials, out, nullptr);
}

// Each member scans one stretch of the group, starting from the total of the stretches before it.
KERNEL scan(const Groups groups, bool multiplies, bool backwards, const T* __restrict__ x, T* __restrict__ y) {
    __shared__ double totals[BLOCK];
    const Team team(groups);
    const auto combine = [&](double a, double b) { return multiplies ? a * b : a + b; };
    const auto offset = [&](Index i) { return team.start + (backwards ? groups.length - 1 - i : i) * groups.step; };
    const double neutral = multiplies ? 1.0 : -0.0;
    const Index stretch = groups.share / team.size, begin = team.member * stretch;
    const Index end = smaller(begin + stretch, team.count);

    double running = neutral;
    for (Index i = begin; i < end; ++i) running = combine(running, Real(x[offset(i)]));
    totals[threadIdx.x] = running;
    __syncthreads();
    running = neutral;
    for (int back = team.member; back > 0; --back) {
        running = combine(running, totals[(int)threadIdx.x - back * team.spacing]);
    }
    for (Index i = begin; i < end; ++i) {
        running = combine(running, Real(x[offset(i)]));
        y[offset(i)] = T(Real(running));
    }
}

// y[i] = terms[i] + factors[i] * y[i - 1], with a thread for each line. `inner` elements lie between its steps.
KERNEL recurrence(Index lines, Index length, Index inner, const T* terms, const T* factors, T* y) {
    FOR_EACH_ITEM(line, lines) {
        Index at = line / inner * length * inner + line % inner;
        Real running = Real(terms[at]);
        y[at] = T(running);
        for (Index step = 1; step < length; ++step) {
            at += inner;
            running = Real(terms[at]) + Real(factors[at]) * running;
            y[at] = T(running);
        }
    }
}

KERNEL softmax(const Groups groups, bool logarithm, const T* __restrict__ x, T* __restrict__ y) {
    const Team team(groups);
    Real peak = -infinite(), total = 0;
    team.each([&](Index at, Index) { peak = larger(peak, Real(x[at])); });
    peak = team.peak(peak);
    team.each([&](Index at, Index) { total += exp(Real(x[at]) - peak); });
    total = team.sum(total);
    if (logarithm) {
        const Real log_total = log(total);
        team.each([&](Index at, Index) { y[at] = T(Real(x[at]) - peak - log_total); });
    } else {
        team.each([&](Index at, Index) { y[at] = T(exp(Real(x[at]) - peak) / total); });
    }
}

KERNEL softmax_backward(const Groups groups, bool logarithm, const T* __restrict__ g, const T* __restrict__ y,
                        T* __restrict__ dx) {
    const Team team(groups);
    Real total = 0;
    if (logarithm) {
        team.each([&](Index at, Index) { total += Real(g[at]); });
        total = team.sum(total);
        team.each([&](Index at, Index) { dx[at] = T(Real(g[at]) - exp(Real(y[at])) * total); });
    } else {
        team.each([&](Index at, Index) { total += Real(g[at]) * Real(y[at]); });
        total = team.sum(total);
        team.each([&](Index at, Index) { dx[at] = T(Real(y[at]) * (Real(g[at]) - total)); });
    }
}
