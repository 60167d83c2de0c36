// What dispatch.pyx sees of the native kernels.
#pragma once

#include <Python.h>

namespace pullback {

int initialize(PyObject* out_of_memory_error);

// Makes NumPy allocate through us in the current context.
int install_allocator();

const void* find_native(const char* name);

// A new reference to the result, or to NotImplemented if the native code declines these arguments.
// `out`, when not null, receives the result of a pointwise kernel.
PyObject* call_native(const void* native, PyObject* const* args, int count, PyObject* out);

// 1 or 0, or -1 if the native code declines the array.
int native_has_nan(PyObject* array);

}  // namespace pullback
