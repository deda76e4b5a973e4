// A device's kernels, such as Resize's, whose result has its channels last only where input 0 has.
#pragma once

#include "fusion/target.h"

namespace npurt {

inline bool takes_either_channel_order(const KernelTraits& traits) {
  return traits.channels_last && traits.strided_inputs;
}

// Input 0 and the result are then as in NHWC. The parameters and the other inputs stay as they were.
inline void mark_channels_last(Node& node) { node.attributes.set("channels_last", int64_t{1}); }
inline bool has_channels_last(const Node& node) { return node.attributes.find("channels_last") != nullptr; }

}  // namespace npurt
