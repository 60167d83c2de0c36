// Note [Plan, then run]. A binding checks its arguments and states its outputs, and ends by naming what is to run:
//
//     const Operand x = planner.contiguous<T>(0), y = planner.output_like(x);
//     return planner.solve<Softmax<T>>(x.elements(), false, x.split_at(0), x, y);
//
// An Operand is a layout and a slot in a table of addresses, so a binding can neither allocate an array nor read a
// value. The Planner then allocates the outputs or takes the caller's `out`, makes the copies that were asked for, and
// calls the function with an address in the place of each Operand. A check of values belongs to that function, which
// may still throw Declined.
//
// So a plan can be kept, and run on other addresses. It holds for arguments of the same dtypes, layouts and overlaps,
// with the same scalars, and for outputs of the planned layouts that overlap nothing.
#pragma once

#include <memory>
#include <vector>

#include "binding/arguments.h"
#include "binding/iteration.h"
#include "binding/module.h"

namespace pullback {

// Like throwing Declined, but cheap enough for calls that are common.
inline PyObject* decline() { return Py_NewRef(Py_NotImplemented); }

// Lets other Python threads run during its life, if there are enough `elements` for that to pay.
class GilRelease {
  public:
    explicit GilRelease(double elements) : state(elements < 1 << 16 ? nullptr : PyEval_SaveThread()) {}
    GilRelease(const GilRelease&) = delete;
    ~GilRelease() {
        if (state) reacquire();
    }

  private:
    PyThreadState* state;

    void reacquire();
};

// Converts to whichever pointer the function takes.
struct Address {
    char* pointer;

    template <class T>
    operator T*() const {
        return reinterpret_cast<T*>(pointer);
    }
};

// An argument, an output or a scratch array. `Operand{}` stands for None. Only the slot outlives the planning.
struct Operand : Layout {
    int slot;

    explicit operator bool() const { return slot != 0; }
    Address resolve(char* const* addresses) const { return {addresses[slot]}; }
};

// The addresses of the arguments from `position` on, for a kernel that takes any number of them.
struct ArgumentsFrom {
    int position;

    char* const* resolve(char* const* addresses) const { return addresses + first_argument + position; }
};

// Arrays that last for one run and share one block of memory. Some start as copies of arguments.
class Scratch {
  public:
    // A field with a method `resolve` is replaced by what that gives, and any other is passed as it is.
    template <class Function, class... Fields>
    void run(char** addresses, Function function, const Fields&... fields) const {
        const std::unique_ptr<void, void (*)(void*)> block(count ? memory::allocate(bytes) : nullptr, memory::release);
        if (block) prepare(static_cast<char*>(block.get()), addresses);
        std::invoke(function, resolved(fields, addresses)...);
    }

  private:
    friend class Planner;

    struct PlannedCopy {
        Copy copy;
        int target_slot, source_slot;
    };

    int count = 0;
    Index bytes = 0, offsets[max_scratch];
    std::vector<PlannedCopy> copies;

    void prepare(char* block, char** addresses) const;

    template <class Field>
    static auto resolved(const Field& field, char** addresses) -> decltype(field.resolve(addresses)) {
        return field.resolve(addresses);
    }
    template <class Field>
    static const Field& resolved(const Field& field, const void*) {
        return field;
    }
};

class Planner : public Arguments {
  public:
    INLINE Planner(PyObject* const* args, int count, PyObject* out, KeptPlan* kept)
        : Arguments(args, count), out(out), kept(kept) {
        if (first_argument + count > int(std::size(few_addresses))) {
            many_addresses.resize(first_argument + count);
            addresses = many_addresses.data();
        }
        addresses[0] = nullptr;
    }
    Planner(const Planner&) = delete;
    INLINE ~Planner() {
        for (int i = 0; i < allocated; ++i) Py_DECREF(results[i]);
    }

    bool takes_complex = false;  // whether complex arrays count as plain ones

    // Any plain array. For another object it gives `Operand{}`, so that the binding can decline cheaply.
    INLINE Operand array(int position) { return operand_of((*this)[position], first_argument + position); }

    // An array of T that is not empty.
    template <class T>
    INLINE Operand strided(int position) {
        const Operand operand = array(position);
        require(operand.type == type_of<T> && operand.elements() > 0);
        return operand;
    }

    template <class T>
    INLINE Operand contiguous(int position) {
        return contiguous(strided<T>(position));
    }

    template <class T>
    INLINE Operand contiguous(int position, const Sizes& shape) {
        const Operand operand = strided<T>(position);
        require(operand.shape() == shape);
        return contiguous(operand);
    }

    template <class T>
    Operand optional(int position, const Sizes& shape) {
        return (*this)[position] == Py_None ? Operand{} : contiguous<T>(position, shape);
    }

    // For two arguments.
    bool may_overlap(const Operand& a, const Operand& b) const;

    // `order` lists the axes as they are to lie in memory, outermost first. If it is empty, they lie in C order.
    Operand scratch(int type, const Sizes& shape, const Sizes& order = Sizes());
    // A scratch array, into which an argument is broadcast before the run.
    Operand copy(const Operand& source, const Sizes& shape, const Sizes& order = Sizes());
    Operand copy(const Operand& source) { return copy(source, source.shape()); }
    // A contiguous copy in another dtype. Both dtypes must have a Number.
    Operand converted(const Operand& source, int type);
    INLINE Operand contiguous(const Operand& source) { return source.is_contiguous() ? source : copy(source); }

    // The kernel's results, in the order of these calls. A kernel with none gives None.
    INLINE Operand output(int type, const Sizes& shape, const Sizes& order = Sizes()) {
        outputs[output_count] = dense_layout(type, shape, order);
        return {outputs[output_count], first_output + output_count++};
    }
    INLINE Operand output_like(const Layout& layout) { return output(layout.type, layout.shape()); }

    // A pointwise kernel can write any layout, even over an operand. So it plans for the `out` that it is given.
    bool has_out() const { return out; }
    Operand out_as_given() {
        is_out_planned = true;
        return operand_of(out, first_output);
    }

    // Ends a binding. `elements` measures the work, and `function` must find all that it needs in the fields.
    template <class Function, class... Fields>
    PyObject* run(double elements, Function function, const Fields&... fields) {
        static_assert(!std::is_class_v<Function> || std::is_empty_v<Function>, "a capture could outlive its object");
        if (kept) return keep(elements, function, fields...);
        if (out && !is_out_planned && !take_out()) return decline();
        for (; !out && allocated < output_count; ++allocated) {
            results[allocated] = allocate_array(outputs[allocated]);
            addresses[first_output + allocated] = PyArray_BYTES(reinterpret_cast<PyArrayObject*>(results[allocated]));
        }
        {
            const GilRelease release(elements);
            scratch_arrays.run(addresses, function, fields...);
        }
        if (allocated == 0) return Py_NewRef(out ? out : Py_None);
        return allocated == 1 ? results[--allocated] : several_results();
    }

    // The same for a struct of problems.h, given its fields in order.
    template <class Problem, class... Fields>
    PyObject* solve(double elements, const Fields&... fields) {
        return run(elements, [](const auto&... values) { compute(Problem{values...}); }, fields...);
    }

  private:
    static constexpr int room_for_sizes = 8 * max_dims;

    PyObject* const out;
    KeptPlan* const kept;
    bool is_out_planned = false;
    int output_count = 0, allocated = 0, sizes_used = 0;
    Layout outputs[max_outputs];
    PyObject* results[max_outputs];
    char *few_addresses[first_argument + 16], **addresses = few_addresses;
    std::vector<char*> many_addresses;
    Scratch scratch_arrays;
    Index sizes[room_for_sizes];  // the shapes and strides of the outputs and scratch arrays

    INLINE Operand operand_of(PyObject* object, int slot) {
        if (!is_plain_array(object) && !(takes_complex && is_complex_array(object))) return {};
        auto* array = reinterpret_cast<PyArrayObject*>(object);
        addresses[slot] = PyArray_BYTES(array);
        return {Layout::of(array), slot};
    }

    INLINE Layout dense_layout(int type, const Sizes& shape, const Sizes& order) {
        const int ndim = shape.size(), item_size = item_size_of(type);
        require(sizes_used + 2 * ndim <= room_for_sizes);
        Index *dims = sizes + sizes_used, *strides = dims + ndim, bytes = item_size;
        sizes_used += 2 * ndim;
        for (int i = ndim - 1; i >= 0; --i) {
            const int axis = order.size() > 0 ? int(order[i]) : i;
            dims[axis] = shape[axis];
            strides[axis] = bytes;
            if (__builtin_mul_overflow(bytes, dims[axis], &bytes) || bytes >> 53) refuse_unless_empty(shape, item_size);
        }
        const int flags = NPY_ARRAY_WRITEABLE | (order.size() > 0 ? 0 : NPY_ARRAY_C_CONTIGUOUS);
        return {type, item_size, ndim, flags, dims, strides};
    }

    static void refuse_unless_empty(const Sizes& shape, int item_size);
    bool take_out();
    PyObject* several_results();

    template <class Function, class... Fields>
    __attribute__((cold, noinline)) PyObject* keep(double elements, Function function, const Fields&... fields) {
        *kept = [=, scratch = scratch_arrays](char** addresses) {
            const GilRelease release(elements);
            scratch.run(addresses, function, fields...);
        };
        return Py_NewRef(Py_None);
    }
};

using Binding = PyObject* (*)(Planner&);

// Names a native kernel when the module loads.
struct Registration {
    Registration(const char* name, Binding binding);
};

// Names what runs in its place when an argument is complex64, and optionally when one is complex128.
struct ComplexRegistration {
    ComplexRegistration(const char* name, Binding for_single, Binding for_double = nullptr);
};

// There it stands for the kernel's own binding, if that only moves words. It is never called.
PyObject* real_binding(Planner& planner);

// Chooses by the dtype of the first argument.
template <Binding Single, Binding Double>
PyObject* by_dtype(Planner& planner) {
    const int type = plain_type_of(planner[0]);
    return type == NPY_FLOAT32 ? Single(planner) : type == NPY_FLOAT64 ? Double(planner) : decline();
}

#define BIND_AS(name, ...) const Registration name##_registration(#name, __VA_ARGS__)
#define BIND(name) BIND_AS(name, name)
#define BIND_FLOATING(name) BIND_AS(name, by_dtype<name<float>, name<double>>)
// For a template whose second parameter chooses among several kernels.
#define BIND_VARIANT(name, binding, variant) BIND_AS(name, by_dtype<binding<float, variant>, binding<double, variant>>)

}  // namespace pullback
