// The most float32 multiply-adds that this machine does.
#pragma once

#include "base/isa.h"

namespace npurt {

// In GFLOP/s, of all the threads together: the best of `rounds` timings of about 10 ms.
double peak_gflops(Isa isa, int threads, int rounds);

}  // namespace npurt
