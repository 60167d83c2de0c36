// Fourier transforms. The loops are those of NumPy's pocketfft, which run here on our threads and without the GIL.
// Where there are many short lines, kernels/fourier_sums.h is quicker. _kernels/fourier.py describes the three kernels.
#include "binding/planner.h"
#include "kernels/fourier_sums.h"
#include "runtime/instruction_sets.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

#include <complex>
#include <cstring>
#include <optional>

namespace pullback {
namespace fourier {
namespace {

enum Kind { forward, inverse, real_even, real_odd, real_inverse, kind_count };

constexpr Kind real_kind(Index n) { return n % 2 ? real_odd : real_even; }

struct Loop {
    PyUFuncGenericFunction function;
    void* data;
};

// The loop of a generalized ufunc from a line and a scale to a line, if NumPy has it where and as we expect it.
Loop find_loop(Kind kind, int real, int complex) {
    constexpr const char* names[] = {"fft", "ifft", "rfft_n_even", "rfft_n_odd", "irfft"};
    const char types[] = {char(kind == real_even || kind == real_odd ? real : complex), char(real),
                          char(kind == real_inverse ? real : complex)};
    PyObject* module = PyImport_ImportModule("numpy.fft._pocketfft_umath");
    PyObject* found = module ? PyObject_GetAttrString(module, names[kind]) : nullptr;  // held for good
    Py_XDECREF(module);
    if (!found && !PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
    PyErr_Clear();
    if (!found || std::strcmp(Py_TYPE(found)->tp_name, "numpy.ufunc") != 0) return {};
    const auto* ufunc = reinterpret_cast<PyUFuncObject*>(found);
    if (ufunc->nin != 2 || ufunc->nout != 1 || !ufunc->core_enabled) return {};
    const int* ranks = ufunc->core_num_dims;
    if (ranks[0] != 1 || ranks[1] != 0 || ranks[2] != 1 || ufunc->core_num_dim_ix != 2) return {};
    for (int i = 0; i < ufunc->ntypes; ++i) {
        if (std::memcmp(ufunc->types + 3 * i, types, 3) == 0)
            return {ufunc->functions[i], ufunc->data ? ufunc->data[i] : nullptr};
    }
    return {};
}

template <class T>
constexpr int complex_type = sizeof(T) == 4 ? NPY_COMPLEX64 : NPY_COMPLEX128;

template <class T>
Loop loop_for(Kind kind) {
    static Loop loops[kind_count];
    if (!loops[kind].function) loops[kind] = find_loop(kind, type_of<T>, complex_type<T>);
    require(loops[kind].function);
    return loops[kind];
}

Index largest_factor(Index n) {
    for (Index factor = 2; factor * factor <= n; ++factor) {
        while (n % factor == 0 && n > factor) n /= factor;
    }
    return n;
}

// Whether plain sums beat pocketfft, by estimates of the cycles for each complex point or pair of real ones. pocketfft
// has quick steps for small prime factors. Its time grows with a large one, up to a bound that is the same for a real
// line as for a complex one.
bool prefers_sums(Index n, Index lines, bool is_real) {
    if (n < 3 || n > 560 || lines < std::max<Index>(32, n / 2) || n * lines < 2048) return false;
    if ((n & (n - 1)) == 0) return false;  // butterflies leave exact zeros in the spectrum of a constant line
    const double factor = double(largest_factor(n)), bound = is_real && n % 2 ? 54 : 27;
    const double products_per_cycle = instruction_set == InstructionSet::baseline ? 3 : 13;
    return 3.5 + double(n) / products_per_cycle < std::min(7.5 + (factor > 5 ? factor / 4 : 0), bound);
}

// So it is then quicker to give pocketfft a real line of even length n as n / 2 complex numbers. Their spectrum Z is
// that of the even points plus i times that of the odd ones, and symmetry tells those two apart.
template <class T>
class PairedPoints {
  public:
    using Complex = std::complex<T>;

    // pocketfft reaches that bound only for a factor above the root of the length.
    static bool suits(Index n) {
        const Index factor = largest_factor(n);
        return n % 2 == 0 && factor > 100 && factor > n / factor;
    }

    explicit PairedPoints(Index n) : half(n / 2), turns(n / 4 + 1) {
        constexpr Index run = 64;
        const auto turn = [n](Index k) { return std::polar(1.0, -2 * M_PI * double(k) / double(n)); };
        std::complex<double> near[run], far;
        for (Index k = 0; k <= half / 2; ++k) {
            if (k < run) near[k] = turn(k);
            if (k % run == 0) far = turn(k);
            turns.get()[k] = Complex(far * near[k % run]);
        }
    }

    // From Z to the bins 0 to n / 2 of the real line, in place. Steps are in complex numbers.
    void separate(Complex* bins, Index step) const {
        const Complex first = bins[0];
        bins[0] = first.real() + first.imag(), bins[half * step] = first.real() - first.imag();
        for (Index k = 1; 2 * k <= half; ++k) {
            const Complex low = T(0.5) * bins[k * step], high = T(0.5) * std::conj(bins[(half - k) * step]);
            const Complex even = low + high, odd = times(turns.get()[k], times_i(high - low));
            bins[k * step] = even + odd, bins[(half - k) * step] = std::conj(even - odd);
        }
    }

    // From those bins to 2 Z.
    void combine(const Complex* bins, Index step, Complex* paired) const {
        const T first = bins[0].real(), last = bins[half * step].real();
        paired[0] = {first + last, first - last};
        for (Index k = 1; 2 * k <= half; ++k) {
            const Complex low = bins[k * step], high = std::conj(bins[(half - k) * step]);
            const Complex even = low + high, odd = times_i(times(std::conj(turns.get()[k]), low - high));
            paired[k] = even + odd, paired[half - k] = std::conj(even - odd);
        }
    }

  private:
    const Index half;
    const Workspace<Complex> turns;  // exp(-2 pi i k / n)

    static Complex times_i(Complex z) { return {-z.imag(), z.real()}; }
    static Complex times(Complex a, Complex b) { return a.real() * b + a.imag() * times_i(b); }
};

// What is done to each line of the output after its loop, or in place of one.
enum class Edit { none, halve_outer_bins, double_outer_bins, mirror, mirror_conjugate };

// One transform along one axis, for every line. Sizes of steps are in bytes.
template <class T>
class Pass {
  public:
    Loop loop{};         // without one, the lines are copied
    Loop paired_loop{};  // for a real line that is read or written as complex numbers
    Kind kind = forward;
    T scale = 1;
    Edit edit = Edit::none;
    bool skips_zeros = false;  // only for complex lines that need no edit
    Index n = 0;               // the length of the signal

    Pass(const Layout& in, const Layout& out, int axis)
        : line{in.size(axis), in.byte_strides[axis], out.byte_strides[axis]}, out_length(out.size(axis)) {
        for (int dim = 0; dim < in.ndim; ++dim) {
            const Axis next{in.dims[dim], in.byte_strides[dim], out.byte_strides[dim]};
            if (dim == axis || next.size == 1) continue;
            if (!others.empty() && others.back().in == next.size * next.in &&
                others.back().out == next.size * next.out) {
                others.back() = {others.back().size * next.size, next.in, next.out};
            } else {
                others.push_back(next);
            }
        }
        if (others.empty()) others.push_back({1, 0, 0});
        // A call sets up its tables anew, and vectorizes across lines, so it should get many.
        const auto longest =
            std::max_element(others.begin(), others.end(), [](auto& a, auto& b) { return a.size < b.size; });
        across = others.back().size >= 16 ? others.size() - 1 : longest - others.begin();
        lines = std::max(in.elements(), out.elements()) / std::max(line.size, out_length);
        cycles = 12 * double(lines) * double(std::max(line.size, out_length));
        const Index share = round_up(ceil_div(lines, 2 * threads_for(cycles / 2)), 16);
        lines_per_call = across + 1 < others.size()    ? std::min<Index>(share, 128)
                         : threads_for(cycles / 2) > 1 ? share
                                                       : lines;
    }

    void run(const char* in, char* out) const {
        if (loop.function && prefers_sums(n, lines, kind != forward && kind != inverse)) return add_up(in, out);
        std::optional<PairedPoints<T>> pairing;
        if (paired_loop.function) pairing.emplace(n);
        const Index pieces = ceil_div(others[across].size, lines_per_call);
        Index calls = pieces;
        for (size_t dim = 0; dim < others.size(); ++dim) calls *= dim == across ? 1 : others[dim].size;
        parallel_ranges(calls, threads_for(cycles / 2), 1, [&](Index begin, Index end, int) {
            for (Index call = begin; call < end; ++call) {
                Index rest = call, in_offset = 0, out_offset = 0, count = 0;
                for (size_t dim = others.size(); dim-- > 0;) {
                    const Index size = dim == across ? pieces : others[dim].size;
                    const Index position = rest % size * (dim == across ? lines_per_call : 1);
                    if (dim == across) count = std::min(lines_per_call, others[dim].size - position);
                    rest /= size, in_offset += position * others[dim].in, out_offset += position * others[dim].out;
                }
                transform_lines(in + in_offset, out + out_offset, count, pairing ? &*pairing : nullptr);
            }
        });
    }

  private:
    using Complex = std::complex<T>;
    using Axis = FourierAxis;

    Axis line;
    Index out_length, lines, lines_per_call;
    std::vector<Axis> others;
    size_t across;  // which of them one call covers a part of
    double cycles;

    void add_up(const char* in, char* out) const {
        const bool is_inverse = kind == inverse || kind == real_inverse || edit == Edit::mirror_conjugate;
        compute(FourierSums<T>{n, out_length, kind != real_kind(n), kind != real_inverse, is_inverse, scale,
                               T(edit == Edit::halve_outer_bins ? 0.5 : 1), line, others.data(), int(others.size()),
                               threads_for(cycles / 4), in, out});
    }

    // A spectrum that was cut off or padded ends in columns of zeros, whose transforms are zeros. This writes those,
    // and gives the number of columns before them. Any other spectrum costs it one look at each row.
    Index without_zero_columns(const char* in, char* out, Index count) const {
        Index used = 0;
        for (Index k = 0; k < line.size && used < count; ++k) {
            const auto* row = reinterpret_cast<const Complex*>(in + k * line.in);
            Index end = count;
            while (end > used && row[end - 1] == Complex()) --end;
            used = end;
        }
        for (Index k = 0; k < line.size && used < count; ++k)
            std::memset(out + k * line.out + used * sizeof(Complex), 0, (count - used) * sizeof(Complex));
        return used;
    }

    void transform_pairs(const char* in, char* out, Index count, const PairedPoints<T>& pairing) const {
        constexpr Index item = sizeof(Complex);
        const Axis& next = others[across];
        const bool is_inverse = kind == real_inverse;
        const auto result = [&](Index i) { return reinterpret_cast<Complex*>(out + i * next.out); };
        for (Index i = 0; is_inverse && i < count; ++i)
            pairing.combine(reinterpret_cast<const Complex*>(in + i * next.in), line.in / item, result(i));
        T factor = scale;
        char* data[] = {is_inverse ? out : const_cast<char*>(in), reinterpret_cast<char*>(&factor), out};
        const npy_intp sizes[] = {count, n / 2, n / 2};
        const npy_intp steps[] = {is_inverse ? next.out : next.in, 0, next.out, item, is_inverse ? item : line.out};
        paired_loop.function(data, sizes, steps, paired_loop.data);
        for (Index i = 0; !is_inverse && i < count; ++i) pairing.separate(result(i), line.out / item);
    }

    void transform_lines(const char* in, char* out, Index count, const PairedPoints<T>* pairing) const {
        const Axis& next = others[across];
        const bool is_mirrored = edit == Edit::mirror || edit == Edit::mirror_conjugate;
        if (skips_zeros && next.in == sizeof(Complex) && next.out == sizeof(Complex))
            count = without_zero_columns(in, out, count);
        if (pairing) {
            transform_pairs(in, out, count, *pairing);
        } else if (loop.function && count > 0) {
            T factor = scale;
            char* data[] = {const_cast<char*>(in), reinterpret_cast<char*>(&factor), out};
            const npy_intp sizes[] = {count, line.size, is_mirrored ? n / 2 + 1 : out_length};
            const npy_intp steps[] = {next.in, 0, next.out, line.in, line.out};
            loop.function(data, sizes, steps, loop.data);
        }
        for (Index i = 0; edit != Edit::none && i < count; ++i) {
            const auto bin = [&](Index k) -> Complex& {
                return *reinterpret_cast<Complex*>(out + i * next.out + k * line.out);
            };
            for (Index k = 0; !loop.function && in != out && k < out_length; ++k)
                bin(k) = *reinterpret_cast<const Complex*>(in + i * next.in + k * line.in);
            if (is_mirrored) {
                for (Index k = 1; 2 * k < n; ++k) {
                    bin(n - k) = std::conj(bin(k));
                    if (edit == Edit::mirror_conjugate) std::swap(bin(k), bin(n - k));
                }
                continue;
            }
            const T factor = edit == Edit::halve_outer_bins ? 0.5 : 2;
            bin(0) *= factor;
            if (n % 2 == 0) bin(n / 2) *= factor;
        }
    }
};

// The passes of one call. The first reads `x`, those in the middle work in place, and the last writes `out`.
template <class T>
class Passes {
  public:
    Pass<T>& add(const Layout& in, const Layout& out, Index axis, Kind kind, Index n, double scale = 1) {
        Pass<T>& pass = add(in, out, axis, n);
        pass.loop = loop_for<T>(kind), pass.kind = kind, pass.scale = T(scale);
        const bool is_inverse = kind == real_inverse;
        const Layout &signal = is_inverse ? out : in, &spectrum = is_inverse ? in : out;
        if ((is_inverse || kind == real_even) && signal.byte_strides[axis] == sizeof(T) &&
            spectrum.byte_strides[axis] % Index(2 * sizeof(T)) == 0 && PairedPoints<T>::suits(n))
            pass.paired_loop = loop_for<T>(is_inverse ? inverse : forward);
        return pass;
    }
    Pass<T>& add(const Layout& in, const Layout& out, Index axis, Index n) {
        passes.emplace_back(in, out, int(axis)).n = n;
        return passes.back();
    }

    void run(const char* x, char* middle, char* out) const {
        for (size_t i = 0; i < passes.size(); ++i) passes[i].run(i ? middle : x, i + 1 < passes.size() ? middle : out);
    }

  private:
    std::vector<Pass<T>> passes;
};

Sizes read_axes(Planner& planner, const Operand& x) {
    const Sizes axes = planner.shape(1);
    require(axes.size() > 0 && x.elements() > 0);
    for (int i = 0; i < axes.size(); ++i)
        require(axes[i] < x.ndim && std::count(axes.data(), axes.data() + i, axes[i]) == 0);
    return axes;
}

// Of a real signal, half the first pass is the mirror image of the other half.
template <class T>
PyObject* transform(Planner& planner, const Operand& x) {
    planner.expect(4);
    const Sizes axes = read_axes(planner, x);
    const Kind kind = planner.flag(2) ? inverse : forward;
    const Operand out = planner.output(complex_type<T>, x.shape());
    const Index last = axes[axes.size() - 1], n = x.dims[last];
    Passes<T> passes;
    Pass<T>& first = passes.add(x, out, last, x.type == out.type ? kind : real_kind(n), n, planner.real(3));
    if (x.type != out.type) first.edit = kind == inverse ? Edit::mirror_conjugate : Edit::mirror;
    for (int i = axes.size() - 2; i >= 0; --i) passes.add(out, out, axes[i], kind, x.dims[axes[i]]);
    return planner.run(16 * x.elements(), &Passes<T>::run, passes, x, out, out);
}

template <class T>
PyObject* real_to_spectrum(Planner& planner, const Operand& x) {
    planner.expect(4);
    require(x.type == type_of<T>);
    const Sizes axes = read_axes(planner, x);
    const bool counts_twice = planner.flag(3);
    const Index last = axes[axes.size() - 1], n = x.dims[last];
    Sizes shape = x.shape();
    shape[int(last)] = n / 2 + 1;
    const Operand out = planner.output(complex_type<T>, shape);
    Passes<T> passes;
    Pass<T>& first = passes.add(x, out, last, real_kind(n), n, planner.real(2) * (1 + counts_twice));
    if (counts_twice) first.edit = Edit::halve_outer_bins;
    for (int i = axes.size() - 2; i >= 0; --i) passes.add(out, out, axes[i], forward, x.dims[axes[i]]);
    return planner.run(16 * x.elements(), &Passes<T>::run, passes, x, out, out);
}

template <class T>
PyObject* spectrum_to_real(Planner& planner, const Operand& x) {
    planner.expect(5);
    const Sizes axes = read_axes(planner, x);
    const bool counts_twice = planner.flag(4);
    const Index last = axes[axes.size() - 1], n = planner.integer(2);
    require(x.type == complex_type<T> && n > 0 && x.dims[last] == n / 2 + 1);
    Sizes shape = x.shape();
    shape[int(last)] = n;
    const Operand out = planner.output(type_of<T>, shape);
    const Operand middle = axes.size() > 1 || !counts_twice ? planner.scratch(x.type, x.shape()) : x;
    Passes<T> passes;
    for (int i = 0; i < axes.size() - 1; ++i)
        passes.add(i ? middle : x, middle, axes[i], inverse, x.dims[axes[i]]).skips_zeros = true;
    if (!counts_twice) passes.add(axes.size() > 1 ? middle : x, middle, last, n).edit = Edit::double_outer_bins;
    passes.add(middle, out, last, real_inverse, n, planner.real(3) / (2 - counts_twice));
    return planner.run(16 * out.elements(), &Passes<T>::run, passes, x, middle, out);
}

using Transform = PyObject* (*)(Planner&, const Operand&);

template <Transform Single, Transform Double>
PyObject* by_precision(Planner& planner) {
    planner.takes_complex = true;
    const Operand x = planner.array(0);
    if (x.type == NPY_FLOAT32 || x.type == NPY_COMPLEX64) return Single(planner, x);
    return x.type == NPY_FLOAT64 || x.type == NPY_COMPLEX128 ? Double(planner, x) : decline();
}

BIND_AS(fft_c2c, by_precision<transform<float>, transform<double>>);
BIND_AS(fft_r2c, by_precision<real_to_spectrum<float>, real_to_spectrum<double>>);
BIND_AS(fft_c2r, by_precision<spectrum_to_real<float>, spectrum_to_real<double>>);

}  // namespace
}  // namespace fourier
}  // namespace pullback
