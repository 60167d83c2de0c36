#include "binding/module.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

#include "binding/pointwise.h"

namespace pullback {
namespace {

void* allocate_zeroed(void*, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
    void* data = memory::try_allocate(bytes);
    return data ? std::memset(data, 0, bytes) : nullptr;
}

PyDataMem_Handler handler = {
    "pullback",
    1,
    {
        nullptr,
        [](void*, size_t bytes) { return memory::try_allocate(bytes); },
        allocate_zeroed,
        [](void*, void* data, size_t bytes) { return memory::try_reallocate(data, bytes); },
        [](void*, void* data, size_t) { memory::release(data); },
    },
};

PyObject* out_of_memory_error;

using ComplexBindings = std::array<Binding, 2>;  // for complex64 and complex128

struct Entry {
    Binding binding;
    PointwiseBinding pointwise;  // if there is no other binding
    int op;
    ComplexBindings for_complex{};
};

std::map<std::string, ComplexBindings>& complex_registry() {
    static auto& bindings = *new std::map<std::string, ComplexBindings>;
    return bindings;
}

const void *complex64_dtype, *complex128_dtype;

// Every kernel that has a complex binding takes such an array or dtype among its first three arguments.
Binding complex_binding(const Entry& entry, PyObject* const* args, int count) {
    for (int i = 0; entry.for_complex[0] && i < std::min(count, 3); ++i) {
        const void* dtype = PyArray_CheckExact(args[i]) ? PyArray_DESCR(reinterpret_cast<PyArrayObject*>(args[i]))
                                                        : static_cast<const void*>(args[i]);
        if (dtype == complex64_dtype || dtype == complex128_dtype) return entry.for_complex[dtype == complex128_dtype];
    }
    return nullptr;
}

std::map<std::string, Entry>& registry() {
    static auto& entries = *new std::map<std::string, Entry>;
    return entries;
}

PyObject* raise_out_of_memory(double bytes) {
    char message[400];
    std::snprintf(message, sizeof message, "out of memory: unable to allocate %.6g GiB (%.17g bytes)", bytes / 0x1p30,
                  bytes);
    PyErr_SetString(out_of_memory_error, message);
    return nullptr;
}

bool holds_nan(const Iteration& iteration, Number number, char* data, bool or_infinity) {
    std::atomic<bool> found{false};
    const double cycles = (number == Number::float64 ? 0.24 : 0.12) * double(iteration.elements());
    iteration.for_each_block(&data, threads_for(cycles), [&](const Block& block, int) {
        if (number == Number::float32) return compute(FindNan<float>{block, or_infinity, found});
        if (number == Number::float64) return compute(FindNan<double>{block, or_infinity, found});
        compute(FindNarrowNan{block, number, or_infinity, found});
    });
    return found;
}

PyObject* require_finite(Planner& planner) {
    const Operand x = planner.array(0);
    if (!x || x.number() > Number::bfloat16) return decline();
    const auto run = [](const Iteration& iteration, Number number, char* x) {
        require(!holds_nan(iteration, number, x, true));
    };
    return planner.run(x.elements(), run, Iteration{Layout(x)}, x.number(), x);
}

// Stops a plan whose recording read another answer here.
PyObject* require_answer(Planner& planner) {
    const Operand answer = planner.array(0);
    require(answer.type == NPY_BOOL && answer.elements() == 1);
    const auto run = [](const bool* answer, bool expected) { require(*answer == expected); };
    return planner.run(0, run, answer, planner.flag(1));
}

BIND(require_finite);
BIND(require_answer);

}  // namespace

PyObject* allocator_capsule;

Registration::Registration(const char* name, Binding binding) { registry()[name] = {binding, nullptr, -1}; }

ComplexRegistration::ComplexRegistration(const char* name, Binding for_single, Binding for_double) {
    complex_registry()[name] = {for_single, for_double};
}

PyObject* real_binding(Planner&) { std::abort(); }

int initialize(PyObject* error_type) {
    complex64_dtype = PyArray_DescrFromType(NPY_COMPLEX64);
    complex128_dtype = PyArray_DescrFromType(NPY_COMPLEX128);
    out_of_memory_error = Py_NewRef(error_type);
    allocator_capsule = PyCapsule_New(&handler, "mem_handler", nullptr);
    return allocator_capsule ? 0 : -1;
}

int install_allocator() {
    PyObject* previous = PyDataMem_SetHandler(allocator_capsule);
    Py_XDECREF(previous);
    return previous ? 0 : -1;
}

const void* find_native(const char* name) {
    if (const int op = find_pointwise(name); op >= 0) registry()[name] = {nullptr, pointwise_binding(op), op};
    if (const auto found = complex_registry().find(name); found != complex_registry().end()) {
        Entry& entry = registry().try_emplace(name, Entry{[](Planner&) { return decline(); }}).first->second;
        std::replace_copy(found->second.begin(), found->second.end(), entry.for_complex.begin(), &real_binding,
                          entry.binding);
    }
    const auto entry = registry().find(name);
    return entry == registry().end() ? nullptr : &entry->second;
}

PyObject* call_native(const void* native, PyObject* const* args, int count, PyObject* out, KeptPlan* kept) {
    const Entry& entry = *static_cast<const Entry*>(native);
    try {
        Planner planner(args, count, out, kept);
        if (const Binding binding = complex_binding(entry, args, count)) {
            planner.takes_complex = true;
            return binding(planner);
        }
        return entry.binding ? entry.binding(planner) : entry.pointwise(planner, entry.op);
    } catch (const Declined&) {
        return decline();
    } catch (const memory::Exhausted& failure) {
        return raise_out_of_memory(failure.bytes);
    } catch (const PythonError&) {
        return nullptr;
    }
}

bool run_kept(const KeptPlan& plan, char** table) {
    try {
        plan(table);
        return true;
    } catch (const Declined&) {
    } catch (const memory::Exhausted&) {
    }
    return false;
}

int native_has_nan(PyObject* object, bool or_infinity) {
    const Number number = number_of_type(plain_type_of(object));
    if (number > Number::bfloat16) return number == Number::other ? -1 : 0;
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    const Iteration iteration{Layout::of(array)};
    const GilRelease release(double(iteration.elements()));
    return holds_nan(iteration, number, PyArray_BYTES(array), or_infinity);
}

}  // namespace pullback
