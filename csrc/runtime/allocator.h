// The caching allocator behind every array and workspace. Any thread may call it.
#pragma once

#include <cstddef>

namespace pullback::memory {

constexpr size_t alignment = 64;

// Null if the request exceeds the machine's RAM and swap, or the system refuses it.
void* try_allocate(size_t bytes) noexcept;
void* try_reallocate(void* data, size_t bytes) noexcept;
void release(void* data) noexcept;

struct Exhausted {
    double bytes;  // a double, because the size asked for may not fit an integer
};

// Throws Exhausted in place of returning null.
void* allocate(size_t bytes);

size_t bytes_in_use();
size_t peak_bytes();
void reset_peak();
void release_cache();

}  // namespace pullback::memory
