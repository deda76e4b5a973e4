// A session's state as bytes, which docs/state.md lays out.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "runtime/session.h"

namespace npurt {

// With a `slot`, these take that slot for the whole state of a session whose batch is 1.

size_t saved_state_bytes(const Session& session, std::optional<int64_t> slot = {});
// `target` has exactly that many bytes. Equal states give equal bytes.
void save_state(const Session& session, std::span<std::byte> target, std::optional<int64_t> slot = {});
// Validates everything, and changes nothing where it fails.
void restore_state(Session& session, std::span<const std::byte> saved, std::optional<int64_t> slot = {});

}  // namespace npurt
