#pragma once

#include "binding/call.h"

namespace pullback {

// The op's position in the table of kernels/pointwise.cpp, or -1.
int find_pointwise(const char* name);

// The result, which is `out` unless that is null, or NotImplemented.
PyObject* apply_pointwise(int op, PyObject* const* args, int count, PyObject* out);

}  // namespace pullback
