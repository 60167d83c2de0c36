// What a compiled kernel shares with the scheduler.
#pragma once
#define STAND_IN_API extern "C" __attribute__((visibility("default")))

struct uint3 {
  unsigned x, y, z;
};

STAND_IN_API uint3 threadIdx, blockIdx, blockDim, gridDim;
STAND_IN_API unsigned char stand_in_dynamic_shared[];

// What the lanes that met in a warp operation brought to it; the other lanes hold garbage.
struct StandInMeeting {
  unsigned lanes;
  unsigned long long values[32];
};

STAND_IN_API const StandInMeeting* stand_in_wait_for_warp(unsigned mask, unsigned long long value);
// Returns how many threads passed a true predicate.
STAND_IN_API int stand_in_wait_for_block(int line, bool predicate);
STAND_IN_API void stand_in_fail(const char* message, int line) __attribute__((noreturn));
