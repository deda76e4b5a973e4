// What the fuzzers do with whatever a reader accepts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/function_ref.h"
#include "base/shared_bytes.h"
#include "runtime/file/model_file.h"
#include "runtime/session.h"

namespace npurt::fuzz {

// Runs `work` with little memory for tensors. A refusal is a fine outcome, but an internal error is a
// finding, as is any other exception.
void allow_refusal(FunctionRef<void()> work);

// On a cache line, and with nothing after its end, so that AddressSanitizer sees a read beyond it.
SharedBytes exact_copy(std::span<const std::byte> bytes);

// Runs the session twice on made-up inputs, with other open sizes the second time.
void run_briefly(Session& session);

// Plans the model. If its tensors are small, runs it too, on the CPU and on the reference device.
void plan_and_run(const ModelFile& file);

}  // namespace npurt::fuzz
