// What the system tells of the processor, beyond what an instruction can ask.
#pragma once

#include <cstdint>

namespace npurt {

// Of one core's first-level data cache; 0 where it is unknown.
int64_t l1_cache_bytes();

// Arm's dot product of bytes. False on any other processor.
bool has_arm_dot_product();

}  // namespace npurt
