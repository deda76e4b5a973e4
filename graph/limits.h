// How large a model may be. The limits lie far above real models, and stop a small file from asking for
// absurd amounts of memory or stack. docs/security.md lists them all.
#pragma once

#include <cstdint>
#include <span>

namespace npurt {

inline constexpr int kMaxRank = 64;
// In one tensor, with empty axes left out. Sums of many byte offsets then stay inside int64.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;
// In a model, with those of its subgraphs.
inline constexpr int64_t kMaxNodes = 2'000'000;

// These throw kUnsupported.
void check_rank(int64_t rank);
void check_node_count(int64_t count);
// Throws kInvalidArgument, as the sizes may be the caller's. Negative ones stand for open sizes.
void check_element_count(std::span<const int64_t> sizes);

}  // namespace npurt
