// Ops that only plans hold. They are in no op list and no file.
#pragma once

#include "graph/op_def.h"

namespace npurt {

struct Contents {
  Dims elements;
  Dims sizes() const { return elements; }
  bool operator==(const Contents&) const = default;
};

// No inputs; the output's elements are its Contents. All that is left of shape arithmetic.
extern const OpDef kContentsOp;
// Writes its input to the output's own place in memory.
extern const OpDef kCopyOp;
// A Concat along an Axis whose inputs are Copies that were written in place. It runs nothing.
extern const OpDef kJoinOp;
// Its inputs are a cache [capacity, batch, ...], new entries, and each item's padding. It writes an item's
// new entries behind its old ones. The output is the cache's own memory, and longer by the new entries.
extern const OpDef kAppendOp;
// Changes the layout where no view can, since padding comes or goes.
extern const OpDef kConvertOp;

}  // namespace npurt
