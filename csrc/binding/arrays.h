// NumPy arrays as the bindings see them: a dtype, a shape and strides, and no values.
#pragma once

#include <Python.h>
#include <numpy/arrayobject.h>

#include <functional>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "kernels/problems.h"

namespace pullback {

// Thrown to hand a call to the reference, which computes it or explains what is wrong. No argument has been written.
struct Declined {};
// Thrown once a Python exception is set.
struct PythonError {};

inline void require(bool condition) {
    if (!condition) throw Declined{};
}

class Sizes {
  public:
    Sizes() {}
    Sizes(std::initializer_list<Index> sizes) : Sizes(sizes.begin(), int(sizes.size())) {}
    Sizes(const Index* sizes, int count) { append(sizes, count); }
    Sizes(const Sizes& other) : Sizes(other.values, other.count) {}
    Sizes& operator=(const Sizes& other) {
        std::copy_n(other.values, count = other.count, values);
        return *this;
    }

    void push(Index size) {
        require(count < max_dims);
        values[count++] = size;
    }
    void append(const Index* sizes, int more) {
        require(count + more <= max_dims);
        for (int i = 0; i < more; ++i) values[count + i] = sizes[i];
        count += more;
    }

    int size() const { return count; }
    const Index* data() const { return values; }
    Index& back() { return values[count - 1]; }
    Index& operator[](int i) { return values[i]; }
    Index operator[](int i) const { return values[i]; }
    bool operator==(const Sizes& other) const {
        return std::equal(values, values + count, other.values, other.values + other.count, std::equal_to<>());
    }

  private:
    int count = 0;
    Index values[max_dims];
};

template <class T>
constexpr int type_of = std::is_same_v<T, float>    ? NPY_FLOAT32
                        : std::is_same_v<T, double> ? NPY_FLOAT64
                                                    : NPY_INT64;

template <class T>
constexpr int complex_type_of = std::is_same_v<T, float> ? NPY_COMPLEX64 : NPY_COMPLEX128;

// bfloat16 comes from ml_dtypes, and NumPy numbers it as it loads. Here it takes a number that no array has.
constexpr int bfloat16_type = NPY_HALF + 1;

bool is_bfloat16(PyArray_Descr* dtype);

inline int type_number(PyArray_Descr* dtype) {
    return dtype->type_num >= NPY_USERDEF && is_bfloat16(dtype) ? bfloat16_type : dtype->type_num;
}

// Whether items of this dtype are numbers that can be moved as words of 1, 2, 4 or 8 bytes.
inline bool is_plain(PyArray_Descr* dtype) {
    const int type = type_number(dtype);
    return (type <= NPY_DOUBLE || type == NPY_HALF || type == bfloat16_type) && type >= 0 &&
           PyDataType_ISNOTSWAPPED(dtype);
}

// Whether `object` is an aligned array of a plain dtype: the only kind that native code touches.
inline bool is_plain_array(PyObject* object) {
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    return PyArray_Check(object) && is_plain(PyArray_DESCR(array)) && PyArray_ISALIGNED(array);
}

// Only a binding that asks for them sees complex arrays. NumPy calls one aligned if its parts are, so a field of a
// record may have strides that are no whole number of items.
inline bool is_complex_array(PyObject* object) {
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    if (!PyArray_Check(object) || (PyArray_TYPE(array) != NPY_COMPLEX64 && PyArray_TYPE(array) != NPY_COMPLEX128))
        return false;
    npy_intp stride_bits = 0;
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) stride_bits |= PyArray_STRIDE(array, axis);
    return PyArray_ISBEHAVED_RO(array) && (stride_bits & (PyArray_ITEMSIZE(array) - 1)) == 0;
}

inline int plain_type_of(PyObject* object) {
    return is_plain_array(object) ? type_number(PyArray_DESCR(reinterpret_cast<PyArrayObject*>(object))) : NPY_NOTYPE;
}

constexpr Number number_of_type(int type) {
    switch (type) {
        case NPY_FLOAT32: return Number::float32;
        case NPY_FLOAT64: return Number::float64;
        case NPY_HALF: return Number::float16;
        case bfloat16_type: return Number::bfloat16;
        case NPY_INT64: return Number::int64;
        case NPY_INT32: return Number::int32;
        case NPY_INT16: return Number::int16;
        case NPY_INT8: return Number::int8;
        case NPY_UINT8: return Number::uint8;
        case NPY_BOOL: return Number::boolean;
        default: return Number::other;
    }
}

constexpr int item_size_of(int plain_type) {
    static_assert(sizeof(long) == 8);
    if (plain_type <= NPY_UBYTE) return 1;
    if (plain_type <= NPY_USHORT || plain_type >= NPY_HALF) return 2;
    return plain_type <= NPY_UINT || plain_type == NPY_FLOAT ? 4 : plain_type == NPY_COMPLEX128 ? 16 : 8;
}

// It borrows its shape and strides from an array or from a Planner.
struct Layout {
    int type, item_size, ndim;
    int flags;  // NumPy's
    const Index *dims, *byte_strides;

    Layout() = default;
    Layout(int type, int item_size, int ndim, int flags, const Index* dims, const Index* byte_strides)
        : type(type), item_size(item_size), ndim(ndim), flags(flags), dims(dims), byte_strides(byte_strides) {}
    // Field by field. The default copy loads several at once, which stalls the processor if they were just stored.
    Layout(const Layout& other) { *this = other; }
    Layout& operator=(const Layout& other) {
        type = other.type, item_size = other.item_size, ndim = other.ndim, flags = other.flags;
        dims = other.dims, byte_strides = other.byte_strides;
        return *this;
    }

    static Layout of(PyArrayObject* array) {
        return {type_number(PyArray_DESCR(array)),
                int(PyArray_ITEMSIZE(array)),
                PyArray_NDIM(array),
                PyArray_FLAGS(array),
                PyArray_DIMS(array),
                PyArray_STRIDES(array)};
    }
    static Layout scalar(int type) { return {type, item_size_of(type), 0, NPY_ARRAY_C_CONTIGUOUS, nullptr, nullptr}; }

    Number number() const { return number_of_type(type); }
    Sizes shape() const { return {dims, ndim}; }
    // Negative axes count from the end. Strides are in elements, and 0 on axes of size 1.
    Index size(int axis) const { return dims[axis < 0 ? axis + ndim : axis]; }
    Index stride(int axis) const {
        return size(axis) == 1 ? 0 : byte_strides[axis < 0 ? axis + ndim : axis] >> __builtin_ctz(item_size);
    }
    Index elements(int first_axis, int end_axis) const {
        Index count = 1;
        for (int axis = first_axis; axis < end_axis; ++axis) count *= dims[axis];
        return count;
    }
    Index elements() const { return elements(0, ndim); }
    AxisSplit split_at(int axis) const { return {elements(0, axis), dims[axis], elements(axis + 1, ndim)}; }

    bool is_contiguous() const { return flags & NPY_ARRAY_C_CONTIGUOUS; }
    bool is_broadcast() const;
    bool is_writable() const { return (flags & NPY_ARRAY_WRITEABLE) && (is_contiguous() || !is_broadcast()); }
    // Whether the elements fill one block of memory, in some order of the axes.
    bool is_dense() const;
    // Whether both have the same dtype and shape, and each element at the same offset.
    bool matches(const Layout& other) const;

    // The axes as they lie in memory, outermost first.
    Sizes axes_by_stride() const;
    // The same for a new array like this one. It is empty, which means C order, if an axis is broadcast or reversed.
    Sizes order_to_keep() const;
    // The offsets of the first byte and of the one after the last.
    std::pair<Index, Index> byte_range() const;
};

// An array that is not initialised. `layout` must be dense.
PyObject* allocate_array(const Layout& layout);

// The capsule through which NumPy allocates and frees our memory.
extern PyObject* allocator_capsule;

}  // namespace pullback
