#include "fusion/internal_ops.h"

#include "formats/element.h"

namespace npurt {
namespace {

void write_contents(const ReferenceArgs& args) {
  const Tensor& output = args.outputs[0];
  const Dims& elements = args.parameters.as<Contents>().elements;
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    store_int(output.dtype, output.data, i, elements[i].evaluate(args.symbols));
}

void copy_bytes(const ReferenceArgs& args) {
  std::memcpy(args.outputs[0].data, args.inputs[0].data, args.outputs[0].bytes().size());
}

}  // namespace

const OpDef kContentsOp{.name = "Contents", .reference = write_contents};
const OpDef kCopyOp{.name = "Copy", .kind = OpKind::kElementwise, .reference = copy_bytes};
const OpDef kJoinOp{.name = "Concat", .kind = OpKind::kConcat};
const OpDef kAppendOp{.name = "Concat"};
const OpDef kLinearOp{.name = "Linear"};
const OpDef kConvertOp{.name = "Convert"};

}  // namespace npurt
