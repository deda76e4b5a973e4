// Ops that only plans hold. They are in no op list and no file.
#pragma once

#include "graph/op_def.h"

namespace npurt {

// No inputs; the output's elements are Node::resolved. All that is left of shape arithmetic.
extern const OpDef kContentsOp;
// Writes its input to the output's own place in memory.
extern const OpDef kCopyOp;
// A Concat along resolved[0] whose inputs are Copies that were written in place. It runs nothing.
extern const OpDef kJoinOp;
// Changes the layout where no view can, since padding comes or goes.
extern const OpDef kConvertOp;

}  // namespace npurt
