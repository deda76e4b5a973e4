// Divides an epilogue between a library's kernel, which can do a few fixed things, and bytecode after it.
#pragma once

#include <optional>

#include "backends/simt/bound_program.h"

namespace npurt::simt {

struct Abilities {
  DType dtype = DType::kF32;  // Of all that it adds and writes.
  bool adds = false;          // A vector along the last axis, and a dense tensor.
  bool relu = false;
  bool strided = false;   // Its target may have any strides, as long as the last is 1.
  bool converts = false;  // What it adds and writes may have any float dtype and alignment.
};

// target = relu(result + addend + bias), and then `rest`.
struct SplitEpilogue {
  std::optional<Place> bias;
  std::optional<Place> addend;
  bool relu = false;
  Operand target;
  std::optional<BoundProgram> rest;  // With one, the target is in the workspace.
};

SplitEpilogue split_epilogue(BoundProgram program, const Shape& result, const Abilities& abilities,
                             Workspace& workspace);

}  // namespace npurt::simt
