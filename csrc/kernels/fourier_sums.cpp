// Points j and n - j meet the same cosines and opposite sines, and so do bins k and n - k. So with
//
//     P[k] = sum over j of cos(2 pi j k / n) (x[j] + x[n - j]),    Q[k] = the same with sines and x[j] - x[n - j],
//
// over half the points, bin k is P[k] - i Q[k] and bin n - k is P[k] + i Q[k]. A vector holds one point of many lines.
#include "kernels/fourier_sums.h"

#include <cmath>

#include "kernels/copy.h"
#include "kernels/panel.h"

namespace pullback::ISA {
namespace fourier {
namespace {

// The cosine and the sine of each n-th of a turn, exact at the quarters.
template <class T>
void fill_circle(Index n, T* cosines, T* sines) {
    for (Index step = 0; 2 * step <= n; ++step) {
        const Index opposite = (n - step) % n;
        cosines[opposite] = cosines[step] = T(std::sin(M_PI * double(n - 4 * step) / double(2 * n)));
        const T sine = T(std::sin(M_PI * double(std::min(2 * step, n - 2 * step)) / double(n)));
        sines[opposite] = -sine, sines[step] = sine;
    }
}

// table[row][column] = factor * circle[(first_row + row) * (first_column + column) % n]
template <class T>
void fill_table(T* table, const T* circle, Index n, Index side, Index first_row, Index first_column, T factor) {
    for (Index k = first_row; k < first_row + side; ++k) {
        for (Index column = 0, step = k * first_column % n; column < side; ++column) {
            *table++ = factor * circle[step];
            step += step + k < n ? k : k - n;
        }
    }
}

// Transforms a block of lines at a time. Each row of its two buffers has the real parts of one point of those lines,
// and then the imaginary parts. The sums x[j] + x[n - j] and P lie in the rows below `half`, and the differences and Q
// in the rows n - j and n - k.
template <class T>
class Sums {
  public:
    static constexpr Index block = 128 / sizeof(T), pitch = 2 * block;

    explicit Sums(const FourierSums<T>& p) : p(p), n(p.n), half(n / 2 + 1), pairs(n - half), tables(half * half, 4) {
        T *circle_cosines = tables.get(2), *circle_sines = tables.get(3);
        fill_circle(n, circle_cosines, circle_sines);
        const T sign = p.is_inverse ? -1 : 1;
        fill_table(tables.get(0), circle_cosines, n, half, 0, 0, T(1));
        if (p.writes_complex) fill_table(tables.get(1), circle_sines, n, pairs, half, half, sign);
        if (!p.writes_complex) fill_table(tables.get(1), circle_sines, n, pairs, half, 1, 2 * sign);
    }

    void transform(Index first_line, Index lines, T* x, T* y) const {
        for_each_run(first_line, lines, [&](Index column, Index count, Index in, Index) {
            gather(x + column, reinterpret_cast<const T*>(p.in + in), count);
        });
        p.writes_complex ? to_spectrum(x, y) : to_signal(x, y);
        for_each_run(first_line, lines, [&](Index column, Index count, Index, Index out) {
            scatter(reinterpret_cast<T*>(p.out + out), x + column, count);
        });
    }

  private:
    using V = Vec<T>;
    static constexpr Index item = sizeof(T);

    const FourierSums<T>& p;
    const Index n, half, pairs;
    const Workspace<T> tables;

    const FourierAxis& across() const { return p.others[p.other_count - 1]; }

    // Calls body(column, count, the two offsets) for each run of lines that are evenly spaced.
    template <class Body>
    void for_each_run(Index first_line, Index lines, const Body& body) const {
        for (Index column = 0, count; column < lines; column += count) {
            Index rest = first_line + column, in = 0, out = 0;
            count = std::min(lines - column, across().size - rest % across().size);
            for (int dim = p.other_count - 1; dim >= 0; rest /= p.others[dim--].size) {
                const Index position = rest % p.others[dim].size;
                in += position * p.others[dim].in, out += position * p.others[dim].out;
            }
            body(column, count, in, out);
        }
    }

    void gather(T* x, const T* in, Index count) const {
        const Index length = p.line.size, along = p.line.in / item, step = across().in / item;
        if (p.reads_complex && along == 2) return copy_matrix<T>(x, block, {in, 1, step}, 2 * length, count);
        if (!p.reads_complex || step != 2) {
            for (Index part = 0; part <= p.reads_complex; ++part)
                copy_matrix<T>(x + part * block, pitch, {in + part, along, step}, length, count);
            return;
        }
        for (Index j = 0; j < length; ++j, in += along, x += pitch) {
            for (Index at = 0; at < count; at += width<T>) {
                const Index lanes = std::min(width<T>, count - at), rest = 2 * lanes - width<T>;
                const V low = load(in + 2 * at, std::min(width<T>, 2 * lanes));
                const V high = rest > 0 ? load(in + 2 * at + width<T>, rest) : V{};
                store(x + at, shuffle<Alternate<0>>(low, high), lanes);
                store(x + block + at, shuffle<Alternate<1>>(low, high), lanes);
            }
        }
    }

    void scatter(T* out, const T* x, Index count) const {
        const Index parts = 1 + p.writes_complex, along = p.line.out / item;
        if (along == parts)
            return copy_matrix<T>(out, across().out / item, {x, 1, pitch / parts}, count, parts * p.out_length);
        if (!p.writes_complex) return copy_matrix<T>(out, along, {x, pitch, 1}, p.out_length, count);
        for (Index k = 0; k < p.out_length; ++k, out += along, x += pitch) {
            for (Index at = 0; at < count; at += width<T>) {
                const Index lanes = std::min(width<T>, count - at), rest = 2 * lanes - width<T>;
                const V re = load(x + at, lanes), im = load(x + block + at, lanes);
                store(out + 2 * at, shuffle<Interleave<0>>(re, im), std::min(width<T>, 2 * lanes));
                if (rest > 0) store(out + 2 * at + width<T>, shuffle<Interleave<1>>(re, im), rest);
            }
        }
    }

    // Calls body(an offset in row j, the same in row n - j) for each pair of rows.
    template <class Body>
    INLINE void for_each_pair(Index columns, const Body& body) const {
        for (Index j = 1; j <= pairs; ++j) {
            for (Index at = 0; at < columns; at += width<T>) body(j * pitch + at, (n - j) * pitch + at);
        }
    }

    // The same for row 0, and for row n / 2 if that is its own mirror image.
    template <class Body>
    INLINE void for_each_outer(Index columns, const Body& body) const {
        for (Index j = 0; j < half; j += n % 2 ? n : n / 2) {
            for (Index at = 0; at < columns; at += width<T>) body(j * pitch + at);
        }
    }

    void multiply(const T* sums, const T* differences, T* y, Index columns) const {
        multiply_panel<T>({half, columns, half, tables.get(0), half, 1, sums, pitch, y, pitch, false});
        multiply_panel<T>(
            {pairs, columns, pairs, tables.get(1), pairs, 1, differences, pitch, y + half * pitch, pitch, false});
    }

    void to_spectrum(T* x, T* y) const {
        const Index columns = p.reads_complex ? pitch : block;
        const T scale = p.scale, outer_scale = scale * p.outer_scale;
        const bool is_complex = p.reads_complex;
        for_each_pair(columns, [&](Index j, Index mirror) {
            const V first = load(x + j), second = load(x + mirror);
            store(x + j, first + second), store(x + mirror, first - second);
        });
        multiply(x, x + half * pitch, y, columns);
        const auto imaginary = [&](Index at) { return is_complex ? load(y + block + at) : V{}; };
        for_each_outer(block, [&](Index k) {
            store(x + k, load(y + k) * outer_scale), store(x + block + k, imaginary(k) * outer_scale);
        });
        for_each_pair(block, [&](Index k, Index mirror) {
            const V p_re = load(y + k), p_im = imaginary(k), q_re = load(y + mirror), q_im = imaginary(mirror);
            store(x + k, (p_re + q_im) * scale), store(x + block + k, (p_im - q_re) * scale);
            store(x + mirror, (p_re - q_im) * scale), store(x + block + mirror, (p_im + q_re) * scale);
        });
    }

    // Half a spectrum stands for the other half too, so its sums are 2 Re x[j], and its differences 2i Im x[j].
    void to_signal(T* x, T* y) const {
        const T scale = p.scale;
        for_each_pair(block, [&](Index j, Index) { store(x + j, 2 * load(x + j)); });
        multiply(x, x + pitch + block, y, block);
        for_each_outer(block, [&](Index t) { store(x + t, load(y + t) * scale); });
        for_each_pair(block, [&](Index t, Index mirror) {
            const V even = load(y + t), odd = load(y + mirror);
            store(x + t, (even - odd) * scale), store(x + mirror, (even + odd) * scale);
        });
    }
};

}  // namespace
}  // namespace fourier

namespace {

template <class T>
void run(const FourierSums<T>& p) {
    using Sums = fourier::Sums<T>;
    const Sums sums(p);
    const Workspace<T> buffers(2 * p.n * Sums::pitch, p.threads);
    Index lines = 1;
    for (int dim = 0; dim < p.other_count; ++dim) lines *= p.others[dim].size;
    parallel_ranges(lines, p.threads, Sums::block, [&](Index begin, Index end, int slot) {
        T *x = buffers.get(slot), *y = x + p.n * Sums::pitch;
        for (Index line = begin; line < end; line += Sums::block) {
            if (end - line < Sums::block) fill_run(x, T(0), p.n * Sums::pitch);
            sums.transform(line, std::min(Sums::block, end - line), x, y);
        }
    });
}

}  // namespace

EXPORT_KERNEL(FourierSums)

}  // namespace pullback::ISA
