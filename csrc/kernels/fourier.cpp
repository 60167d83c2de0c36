// Moves lines into the lanes of vectors, where fft_plan.h transforms them, and back.
#include "kernels/fourier.h"

#include "kernels/copy.h"
#include "kernels/fft_plan.h"

namespace pullback::ISA {
namespace fourier {
namespace {

double cycles_for(const FourierPass& pass) { return 4 * double(pass.lines) * double(pass.n); }

// As many as keep all threads busy and their buffers small. Every vector rounds alike, but one lane does not, so that
// choice is the same for any number of threads.
template <class T>
Index lanes_for(const FourierPass& pass, int threads) {
    constexpr Index fewest = 16 / sizeof(T), most_bytes = 4 << 20;
    const Index line_bytes = 2 * pass.n * sizeof(T);
    if (2 * pass.lines <= fewest || fewest * line_bytes > 8 * most_bytes) return 1;
    Index lanes = width<T>;
    while (lanes > fewest && (pass.lines <= lanes / 2 * threads || lanes * line_bytes > most_bytes)) lanes /= 2;
    return lanes;
}

// Unrolled loops over rows would otherwise keep the address of each on the stack.
template <class T>
INLINE void advance(T*& row, Index step) {
    row += step;
    asm("" : "+r"(row));
}

// Transposes as many lines as a vector has lanes. It writes whole squares, and so some rows of zeros after the last.
template <class T>
void lines_to_lanes(T* rows, const T* lines, Index step, Index length) {
    for_each_vector<T>(0, length, [&](Index at, auto count) INLINE_LAMBDA {
        Vec<T> square[width<T>];
        const T* line = lines + at;
        UNROLLED_FOR (int i = 0; i < width<T>; ++i, advance(line, step)) {
            square[i] = load(line, count);
            __builtin_prefetch(line + width<T> * step, 0, 2);
        }
        transpose(square);
        UNROLLED_FOR (int i = 0; i < width<T>; ++i) store(rows + (at + i) * width<T>, square[i]);
    });
}

// The opposite, which likewise reads whole squares.
template <class T>
void lanes_to_lines(T* lines, Index step, const T* rows, Index length) {
    for_each_vector<T>(0, length, [&](Index at, auto count) INLINE_LAMBDA {
        Vec<T> square[width<T>];
        UNROLLED_FOR (int i = 0; i < width<T>; ++i) square[i] = load(rows + (at + i) * width<T>);
        transpose(square);
        T* line = lines + at;
        UNROLLED_FOR (int i = 0; i < width<T>; ++i, advance(line, step)) {
            store(line, square[i], count);
            __builtin_prefetch(line + width<T> * step, 0, 2);
        }
    });
}

// Runs a pass on one block of lines at a time.
template <class T>
class Pass {
  public:
    const FourierPass& p;
    const Index lanes;

    Pass(const FourierPass& p, const T* in, T* out, int threads)
        : p(p),
          lanes(lanes_for<T>(p, threads)),
          plan(FftPlan<T>::of(p.n, !p.reads_complex || !p.writes_complex, lanes == 1)),
          rows(round_up(std::max(in_rows(), out_rows()) + 1, 64) + margin),
          threads_in_line(p.lines == 1 ? threads : 1),
          in(in),
          out(out) {}

    Index buffer_size() const { return (margin + rows + std::max(rows, plan->scratch_rows() + margin)) * lanes; }

    // False if memory ran out.
    bool transform(Index first_line, Index end_line, T* buffer) const {
        T *const x = buffer + margin * lanes, *const scratch = x + rows * lanes;
        T* const gathered = p.writes_complex ? x : x - lanes;
        for (Index line = first_line; line < end_line; line += lanes) {
            const Index lines = std::min(lanes, end_line - line);
            if (lines < lanes) std::fill_n(gathered, in_rows() * lanes, T(0));
            for_each_run(line, lines, [&](Index lane, Index count, Index from, Index) {
                gather(gathered + lane, in + from, count);
            });
            if (!p.writes_complex) pack_spectrum(gathered);
            const bool is_inverse = p.reads_complex && p.is_inverse;
            T* y = plan->run(x, scratch, lanes, T(p.scale), is_inverse, threads_in_line);
            if (!y) return false;
            if (!p.reads_complex) unpack_spectrum(y -= lanes);
            for_each_run(line, lines,
                         [&](Index lane, Index count, Index, Index to) { scatter(out + to, y + lane, count); });
        }
        return true;
    }

  private:
    using V = Vec<T>;
    // Rows before each array. One is for the spectrum of a real line, and all keep the arrays in other cache sets.
    static constexpr Index margin = 16;

    const std::shared_ptr<const FftPlan<T>> plan;
    const Index rows;
    const int threads_in_line;
    const T* const in;
    T* const out;

    Index in_rows() const { return p.line.size * (1 + p.reads_complex); }
    Index out_rows() const { return p.out_length * (1 + p.writes_complex); }
    const FourierAxis& across() const { return p.others.back(); }

    // Calls body(lane, count, the two offsets) for each run of lines that are evenly spaced.
    template <class Body>
    void for_each_run(Index first_line, Index lines, const Body& body) const {
        for (Index lane = 0, count; lane < lines; lane += count) {
            Index rest = first_line + lane, from = 0, to = 0;
            count = lines - lane;
            for (const FourierAxis* axis = &across(); axis != p.others.data(); --axis) {
                const Index position = rest % axis->size;
                from += position * axis->in, to += position * axis->out;
                if (axis == &across()) count = std::min(count, axis->size - position);
                rest /= axis->size;
            }
            body(lane, count, from + rest * p.others[0].in, to + rest * p.others[0].out);
        }
    }

    void gather(T* x, const T* from, Index count) const {
        const Index length = p.line.size, along = p.line.in, step = across().in, parts = 1 + p.reads_complex;
        if (lanes == 1) return copy_line(x, parts, from, along, length, parts);
        if (along == parts && count == width<T>) return lines_to_lanes(x, from, step, parts * length);
        if (along == parts) return copy_matrix<T>(x, lanes, {from, 1, step}, parts * length, count);
        if (!p.reads_complex || step != 2) {
            for (Index part = 0; part < parts; ++part)
                copy_matrix<T>(x + part * lanes, parts * lanes, {from + part, along, step}, length, count);
            return;
        }
        const Index lanes = this->lanes;
        for_two_vectors(count, [&](auto count, auto low_count, auto high_count) {
            for (Index j = 0; j < length; ++j, from += along, x += 2 * lanes) {
                prefetch_next_block(from, along);
                const V low = load(from, low_count), high = load(from + width<T>, high_count);
                store(x, shuffle<Alternate<0>>(low, high), count);
                store(x + lanes, shuffle<Alternate<1>>(low, high), count);
            }
        });
    }

    void scatter(T* to, const T* y, Index count) const {
        const Index length = p.out_length, along = p.line.out, parts = 1 + p.writes_complex;
        if (lanes == 1) return copy_line(to, along, y, parts, length, parts);
        if (along == parts && count == width<T>) return lanes_to_lines(to, across().out, y, parts * length);
        if (along == parts) return copy_matrix<T>(to, across().out, {y, 1, lanes}, count, parts * length);
        if (!p.writes_complex) return copy_matrix<T>(to, along, {y, lanes, 1}, length, count);
        const Index lanes = this->lanes;
        for_two_vectors(count, [&](auto count, auto low_count, auto high_count) {
            for (Index k = 0; k < length; ++k, to += along, y += 2 * lanes) {
                prefetch_next_block(to, along);
                const V re = load(y, count), im = load(y + lanes, count);
                store(to, shuffle<Interleave<0>>(re, im), low_count);
                store(to + width<T>, shuffle<Interleave<1>>(re, im), high_count);
            }
        });
    }

    // Calls body(count, and how much of each of two vectors that many complex numbers fill).
    template <class Body>
    static INLINE void for_two_vectors(Index count, const Body& body) {
        if (count == width<T>) return body(Whole{}, Whole{}, Whole{});
        body(count, std::min(width<T>, 2 * count), std::max<Index>(0, 2 * count - width<T>));
    }

    // The processor itself follows points that lie close together.
    static INLINE void prefetch_next_block(const T* point, Index along) {
        if (along < Index(1024 / sizeof(T))) return;
        __builtin_prefetch(point + 3 * width<T>, 0, 2), __builtin_prefetch(point + 4 * width<T> - 1, 0, 2);
    }

    static void copy_line(T* to, Index to_step, const T* from, Index from_step, Index length, Index parts) {
        if (to_step == from_step) return void(std::copy_n(from, length * parts, to));
        for (Index j = 0; j < length; ++j, to += to_step, from += from_step)
            to[0] = from[0], to[parts - 1] = from[parts - 1];
    }

    void scale_row(T* to, const T* from, T factor) const { store(to, load(from, lanes) * factor, lanes); }

    // From the bins 0 to n / 2 to the form of FftPlan, which begins a row later.
    void pack_spectrum(T* bins) const {
        scale_row(bins + lanes, bins, T(p.outer_scale));
        if (p.n % 2 == 0) scale_row(bins + p.n * lanes, bins + p.n * lanes, T(p.outer_scale));
    }

    // The opposite. If all n bins are wanted, bin n - k is the conjugate of bin k.
    void unpack_spectrum(T* bins) const {
        const auto bin = [&](Index k) { return bins + 2 * k * lanes; };
        scale_row(bins, bins + lanes, T(p.outer_scale));
        store(bins + lanes, V{}, lanes);
        if (p.n % 2 == 0) {
            scale_row(bin(p.n / 2), bin(p.n / 2), T(p.outer_scale));
            store(bin(p.n / 2) + lanes, V{}, lanes);
        }
        if (p.out_length < p.n) return;
        const auto mirror = [&](auto count) {
            for (Index k = 1; 2 * k < p.n; ++k) {
                const V re = load(bin(k), count), im = load(bin(k) + lanes, count);
                store(bin(p.n - k), re, count), store(bin(p.n - k) + lanes, im, count);
                store(bin(p.is_inverse ? k : p.n - k) + lanes, -im, count);
            }
        };
        lanes == width<T> ? mirror(Whole{}) : mirror(lanes);
    }
};

}  // namespace
}  // namespace fourier

namespace {

template <class T>
void run(const Fourier<T>& p) {
    using Pass = fourier::Pass<T>;
    double cycles = 0;
    for (const FourierPass& pass : p.passes) cycles = std::max(cycles, fourier::cycles_for(pass));
    const int threads = threads_for(cycles);
    std::vector<Pass> passes;
    passes.reserve(p.passes.size());
    Index buffer_size = 0, slots = 1;
    for (const FourierPass& pass : p.passes) {
        passes.emplace_back(pass, passes.empty() ? p.x : p.middle, &pass == &p.passes.back() ? p.out : p.middle,
                            threads);
        buffer_size = std::max(buffer_size, passes.back().buffer_size());
        slots = std::max(slots, std::min<Index>(threads, ceil_div(pass.lines, passes.back().lanes)));
    }
    const Workspace<T> buffers(buffer_size, slots);
    std::atomic<bool> lacks_memory = false;
    const auto transform = [&](const Pass& pass, Index begin, Index end, int slot) {
        if (!pass.transform(begin, end, buffers.get(slot))) lacks_memory = true;
    };

    // A few items go through all the passes while they are in the cache.
    constexpr Index cached_bytes = 256 << 10;
    const Index item_bytes = p.passes[0].lines / p.batch * p.passes[0].n * 2 * sizeof(T);
    const Index items = ceil_div(cached_bytes, item_bytes);
    if (passes.size() > 1 && p.batch >= 2 * items * threads) {
        parallel_tasks(ceil_div(p.batch, items), int(slots), [&](Index task, int slot) {
            for (const Pass& pass : passes) {
                const Index lines = pass.p.lines / p.batch * items;
                transform(pass, task * lines, std::min(pass.p.lines, (task + 1) * lines), slot);
            }
        });
    } else {
        for (const Pass& pass : passes)
            parallel_ranges(pass.p.lines, int(slots), pass.lanes,
                            [&](Index begin, Index end, int slot) { transform(pass, begin, end, slot); });
    }
    if (lacks_memory) throw memory::Exhausted{double(buffer_size) * sizeof(T)};
}

}  // namespace

EXPORT_KERNEL(Fourier)

}  // namespace pullback::ISA
