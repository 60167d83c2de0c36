// Runs a grid on one host thread. The threads of a block are fibers that switch at barriers and shuffles.
//
// Each warp runs as far as it can before the next starts, and the direction alternates from block to block, so a
// missing barrier usually reads the NaN that shared memory starts with.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "_launch.h"

constexpr int MAX_THREADS = 1024, STACK_BYTES = (128 << 10) + 64, DYNAMIC_BYTES = 232 << 10, GUARD = 1024;

uint3 threadIdx, blockIdx, blockDim, gridDim;
alignas(256) unsigned char stand_in_dynamic_shared[DYNAMIC_BYTES];

#ifdef __x86_64__
#include <xmmintrin.h>

using Context = void*;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(
  .text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

static void prepare(Context* context, char* stack, void (*start)()) {
  void** top = reinterpret_cast<void**>(stack + STACK_BYTES);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(start);
  *context = top - 8;  // room for the six registers that a switch pops
}

struct SubnormalMode {
  unsigned saved = _mm_getcsr();
  explicit SubnormalMode(bool flush) { _mm_setcsr(flush ? saved | 0x8040 : saved); }
  ~SubnormalMode() { _mm_setcsr(saved); }
};
#else
#include <ucontext.h>

using Context = ucontext_t;
static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void prepare(Context* context, char* stack, void (*start)()) {
  getcontext(context);
  context->uc_stack = {stack, 0, STACK_BYTES};
  makecontext(context, start, 0);
}

struct SubnormalMode {
  explicit SubnormalMode(bool) {}
};
#endif

enum State { READY, AT_WARP, AT_BLOCK, DONE };

struct Thread {
  Context context;
  uint3 index;
  State state;
  unsigned mask;
  int line;
  unsigned long long value;
};

static Thread threads[MAX_THREADS];
alignas(64) static char stacks[MAX_THREADS][STACK_BYTES];
static StandInMeeting meetings[MAX_THREADS];  // indexed by the lowest thread of a meeting
static const StandInMeeting* outcomes[MAX_THREADS];
static Context scheduler;
static int running, votes;
static void (*kernel)(void**);
static void** arguments;
static jmp_buf escape;
static char failure[256];

void stand_in_fail(const char* message, int line) {
  snprintf(failure, sizeof failure, "%s (line %d, block %u,%u,%u, thread %u,%u,%u)", message, line, blockIdx.x,
           blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  _longjmp(escape, 1);
}

// The compiler's sanitizer calls these.
struct Location {
  const char* file;
  int line;
};
STAND_IN_API void __ubsan_handle_type_mismatch_v1(Location* at) { stand_in_fail("misaligned address", at->line); }
STAND_IN_API void __ubsan_handle_out_of_bounds(Location* at) { stand_in_fail("index out of bounds", at->line); }
STAND_IN_API void __ubsan_handle_divrem_overflow(Location* at) { stand_in_fail("integer division by zero", at->line); }

static void pause(State state) {
  threads[running].state = state;
  switch_context(&threads[running].context, &scheduler);
}

const StandInMeeting* stand_in_wait_for_warp(unsigned mask, unsigned long long value) {
  if (!(mask >> running % 32 & 1)) stand_in_fail("a warp operation's mask leaves out the calling lane", 0);
  threads[running].mask = mask;
  threads[running].value = value;
  pause(AT_WARP);
  return outcomes[running];
}

int stand_in_wait_for_block(int line, bool predicate) {
  threads[running].line = line;
  threads[running].value = predicate;
  pause(AT_BLOCK);
  return votes;
}

static void thread_main() {
  kernel(arguments);
  pause(DONE);
}

// Releases the lanes of `mask` if all of them that have not exited wait with that mask.
static bool meet(int first, int lanes, int lowest, unsigned mask) {
  unsigned present = 0;
  for (int lane = 0; lane < lanes; lane++) {
    const Thread& thread = threads[first + lane];
    if (!(mask >> lane & 1) || thread.state == DONE) continue;
    if (thread.state != AT_WARP || thread.mask != mask) return false;
    present |= 1u << lane;
  }
  StandInMeeting& meeting = meetings[first + lowest];
  meeting.lanes = present;
  for (int lane = 0; lane < 32; lane++) {
    meeting.values[lane] = ~0ull;
    if (present >> lane & 1) {
      meeting.values[lane] = threads[first + lane].value;
      threads[first + lane].state = READY;
      outcomes[first + lane] = &meeting;
    }
  }
  return true;
}

static void run_warp(int first, int lanes, bool descending) {
  for (bool released = true; released;) {
    for (int step = 0; step < lanes; step++) {
      running = first + (descending ? lanes - 1 - step : step);
      if (threads[running].state != READY) continue;
      threadIdx = threads[running].index;
      switch_context(&scheduler, &threads[running].context);
    }
    bool waiting = released = false;
    for (int lane = 0; lane < lanes; lane++) {
      if (threads[first + lane].state != AT_WARP) continue;
      waiting = true;
      released |= meet(first, lanes, lane, threads[first + lane].mask);
    }
    if (waiting && !released) stand_in_fail("deadlock: a lane named in a mask never reaches the warp operation", 0);
  }
}

static void run_fibers(int count, bool descending) {
  for (int i = 0; i < count; i++) {
    threads[i].state = READY;
    prepare(&threads[i].context, stacks[i], thread_main);
  }
  const int warps = (count + 31) / 32;
  for (int line = -1; line;) {
    for (int step = 0; step < warps; step++) {
      const int first = 32 * (descending ? warps - 1 - step : step);
      run_warp(first, count - first < 32 ? count - first : 32, descending);
    }
    line = votes = 0;
    for (int i = 0; i < count; i++) {
      if (threads[i].state == DONE) continue;
      if (line && line != threads[i].line) stand_in_fail("threads of a block wait at different barriers", line);
      line = threads[i].line;
      votes += threads[i].value;
      threads[i].state = READY;
    }
  }
}

static void run_block(int count, bool waits, bool descending) {
  if (waits) return run_fibers(count, descending);
  for (int step = 0; step < count; step++) {
    threadIdx = threads[descending ? count - 1 - step : step].index;
    kernel(arguments);
  }
}

// `sizes` holds the grid and the block. Returns null, or what went wrong.
STAND_IN_API const char* stand_in_launch(void (*entry)(void**), void** values, const unsigned* sizes, char* shared,
                                         long shared_bytes, long dynamic_bytes, bool waits, bool flush) {
  SubnormalMode mode(flush);
  if (_setjmp(escape)) return failure;
  kernel = entry;
  arguments = values;
  gridDim = {sizes[0], sizes[1], sizes[2]};
  blockDim = {sizes[3], sizes[4], sizes[5]};
  const unsigned count = blockDim.x * blockDim.y * blockDim.z;
  for (unsigned i = 0; i < count; i++) {
    threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
  }
  static unsigned char intact[GUARD];
  memset(intact, 0xFF, GUARD);
  memset(stand_in_dynamic_shared + dynamic_bytes, 0xFF, GUARD);
  for (unsigned long long i = 1ull * gridDim.x * gridDim.y * gridDim.z; i--;) {
    blockIdx = {unsigned(i % gridDim.x), unsigned(i / gridDim.x % gridDim.y), unsigned(i / gridDim.x / gridDim.y)};
    memset(shared, 0xFF, shared_bytes);
    memset(stand_in_dynamic_shared, 0xFF, dynamic_bytes);
    run_block(count, waits, i % 2 == 0);
  }
  const bool overrun = memcmp(stand_in_dynamic_shared + dynamic_bytes, intact, GUARD);
  return overrun ? "a write past the end of dynamic shared memory" : nullptr;
}
