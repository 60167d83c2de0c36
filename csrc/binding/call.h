// Reading a kernel's arguments, running it and building its result.
#pragma once

#include "binding/arrays.h"

namespace pullback {

// Like throwing Declined, but cheap enough for calls that are common.
inline PyObject* decline() { return Py_NewRef(Py_NotImplemented); }
inline PyObject* none() { return Py_NewRef(Py_None); }

template <class... Arrays>
PyObject* tuple_of(const Arrays&... arrays) {
    return PyTuple_Pack(sizeof...(arrays), arrays.object()...);
}

// Every accessor declines the call if the argument is missing or is not of the kind asked for.
class Call {
  public:
    Call(PyObject* const* args, int count) : args(args), arguments(count) {}

    int count() const { return arguments; }
    void expect(int wanted) const { require(count() == wanted); }
    PyObject* operator[](int position) const {
        require(position < count());
        return args[position];
    }

    // An array of T that is not empty.
    template <class T>
    Array strided(int position) const {
        require(number_in((*this)[position]) == number_of<T>);
        Array array = Array::borrow((*this)[position]);
        require(array.elements() > 0);
        return array;
    }

    template <class T>
    Array contiguous(int position) const {
        return strided<T>(position).contiguous();
    }

    template <class T>
    Array contiguous(int position, const Sizes& shape) const {
        const Array array = strided<T>(position);
        require(array.shape() == shape);
        return array.contiguous();
    }

    template <class T>
    Array optional(int position, const Sizes& shape) const {
        return (*this)[position] == Py_None ? Array() : contiguous<T>(position, shape);
    }

    Index integer(int position) const { return as_integer((*this)[position]); }
    double real(int position) const;
    bool flag(int position) const;
    Sizes integers(int position) const;
    Sizes shape(int position) const;
    // The type number of a plain dtype, or -1.
    int dtype(int position) const;

  private:
    PyObject* const* args;
    int arguments;

    static Index as_integer(PyObject* object);
};

// A Python number as an item of the given type, if it converts without loss of kind.
bool read_scalar(PyObject* object, Number number, void* item);

void reacquire_gil(PyThreadState* state);

// Other Python threads run meanwhile if there are enough `elements` for that to pay.
template <class Work>
void without_gil(double elements, const Work& work) {
    constexpr double worthwhile = 1 << 16;
    if (elements < worthwhile) return work();
    PyThreadState* state = PyEval_SaveThread();
    try {
        work();
    } catch (...) {
        reacquire_gil(state);
        throw;
    }
    reacquire_gil(state);
}

template <class Problem>
void execute(const Problem& problem, double elements) {
    without_gil(elements, [&] { compute(problem); });
}

using Binding = PyObject* (*)(const Call&);

// Registers a native kernel when the module loads.
struct Native {
    Native(const char* name, Binding binding);
};

// Chooses by the dtype of the first argument.
template <Binding Single, Binding Double>
PyObject* by_dtype(const Call& call) {
    const Number number = number_in(call[0]);
    return number == Number::float32 ? Single(call) : number == Number::float64 ? Double(call) : decline();
}

#define BIND(name) const Native name##_native(#name, name)
#define BIND_FLOATING(name) const Native name##_native(#name, by_dtype<name<float>, name<double>>)

}  // namespace pullback
