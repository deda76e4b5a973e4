// A session's state as bytes, which docs/state.md lays out.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/session.h"

namespace npurt {

size_t saved_state_bytes(const Session& session);
// `target` has exactly that many bytes. Equal states give equal bytes.
void save_state(const Session& session, std::span<std::byte> target);
// Validates everything, and changes nothing where it fails.
void restore_state(Session& session, std::span<const std::byte> saved);

}  // namespace npurt
