// How GroupQueryAttention stores its keys or its values: as they are, in int8, or two to a byte.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

class CacheCoding {
 public:
  // `scale` is the number of an input, and `entries` are the new ones, as [B, heads, S, D].
  CacheCoding(Lowering& node, std::string_view mode_attribute, int scale, ValueId entries);

  ValueId encoded(ValueId entries) const;
  ValueId decoded(ValueId stored) const;

 private:
  Lowering& node_;
  DType dtype_;
  int64_t bits_ = 0;  // 0 where the entries are stored as they are.
  ValueId scale_ = kNoValue;
};

}  // namespace npurt::onnx
