// What the system tells of the processor, beyond what an instruction can ask.
#pragma once

#include <cstdint>

namespace npurt {

// Throws where the processor lacks instructions that any code here may use. Each way in calls it first.
void require_processor();

// Of one core's first-level data cache; 0 where it is unknown.
int64_t l1_cache_bytes();

// Each is false on any other processor.
bool has_arm_dot_product();
bool has_arm_fp16();
bool has_arm_i8mm();
bool has_arm_bf16();

// Whether the system can save AMX's registers. Asking changes nothing.
bool system_offers_amx();

// Whether this process may use them, which the first call requests for all its threads. From then on the
// system refuses a signal stack that is too small for them, and it refuses the request if there is one.
bool request_amx();

}  // namespace npurt
