// Keeps exit() from tearing a library down while a background thread works in it.
//
// Exit handlers run newest first, and NVRTC registers more as it compiles. So no handler of ours is sure to
// come first, and nothing else tells that some thread has called exit(). Instead the library's own
// registrations are redirected, and each of its handlers first waits for the work to stop.
#pragma once

#include "base/function_ref.h"

namespace npurt::cuda {

// For the library that has this address, from now on. It must never be unloaded.
void gate_exit_handlers_of(const void* address);
// For every handler that has been registered so far.
void gate_earlier_exit_handlers();

// Work should stop soon after this turns true.
bool is_exiting();
// An exit waits for `work`. False, with nothing run, once one has begun.
bool run_unless_exiting(FunctionRef<void()> work);

}  // namespace npurt::cuda
