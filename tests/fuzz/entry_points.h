// The two functions that libFuzzer calls.
#pragma once

#include "fuzz/exercise.h"
#include "fuzz/mutations.h"

// `check` takes the input as SharedBytes, and `mutate` is one of mutations.h.
#define NPURT_FUZZER(check, mutate)                                                                       \
  extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {                               \
    npurt::fuzz::allow_refusal(                                                                           \
        [&] { check(npurt::fuzz::exact_copy(std::as_bytes(std::span(data, size)))); });                   \
    return 0;                                                                                             \
  }                                                                                                       \
  extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) { \
    return mutate(data, size, max_size, seed);                                                            \
  }
