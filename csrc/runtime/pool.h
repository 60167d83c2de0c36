// The one thread pool.
#pragma once

#include <cstdint>

namespace pullback {

int thread_count();
void set_thread_count(int count);

// `slot` is below the `threads` given to run_tasks, and no two tasks run at once with the same slot.
using Task = void (*)(const void* context, int64_t index, int slot) noexcept;

// Runs tasks 0 to count - 1 on at most `threads` threads, the caller among them. Which thread takes which task depends
// on timing, so a task's result must depend on its index alone.
void run_tasks(int64_t count, int threads, Task task, const void* context);

}  // namespace pullback
