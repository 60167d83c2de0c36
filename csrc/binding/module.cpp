#include "binding/module.h"

#include <numpy/arrayobject.h>

#include <cstring>

#include "runtime/allocator.h"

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

PyObject* handler_capsule;

}  // namespace

int initialize(PyObject*) {
    if (PyArray_ImportNumPyAPI() < 0) return -1;
    handler_capsule = PyCapsule_New(&handler, "mem_handler", nullptr);
    return handler_capsule ? 0 : -1;
}

int install_allocator() {
    PyObject* previous = PyDataMem_SetHandler(handler_capsule);
    Py_XDECREF(previous);
    return previous ? 0 : -1;
}

const void* find_native(const char*) { return nullptr; }
PyObject* call_native(const void*, PyObject*, PyObject*) { Py_RETURN_NOTIMPLEMENTED; }
int native_has_nan(PyObject*) { return -1; }

}  // namespace pullback
