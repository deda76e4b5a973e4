// What float16 and bfloat16 mean in a graph.
//
// They are types for storage. Ops on them compute in float32, and hand their results on without rounding. A
// number is rounded only at a port, in a Cast to a half type, and where it is appended to stored numbers that
// leave through a port, as in a cache. fusion/rewrites/widen_halves.h spells this out when a model is loaded.
#pragma once

#include "graph/graph.h"

namespace npurt {

inline constexpr double kLargestFloat16 = 65504;

inline bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

// The same numbers as a plain float32 tensor. `stored` has a half type.
Tensor to_float32(const StoredTensor& stored);

// A nominal Cast to a half type changes the declared dtype and rounds nothing to 16 bits. It lets float32
// arithmetic, or a constant that 16 bits cannot hold, stand among half ops. It is written as a Cast with
// saturate = 0, which otherwise matters only to 8-bit floats.
Attributes nominal_cast(DType to);
bool is_nominal_cast(const Node& node);

}  // namespace npurt
