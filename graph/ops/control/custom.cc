// Custom(attributes..., inputs...): see graph/custom_op.h. `attribute_names` has a line for each attribute.
// `dtypes` and `ranks` have an entry for each output, and `sizes` lists the sizes of all. -1 is open.
#include "graph/custom_op.h"
#include "graph/infer.h"

namespace npurt {
namespace {

void custom_rule(RuleContext& node) {
  int output = 0;
  for (const Port& declared : declared_outputs(node)) {
    node.set_dtype(output, declared.dtype);
    if (std::optional<Dims> dims = declared_dims(declared, node.env()))
      node.set_dims(output, std::move(*dims));
    ++output;
  }
}

void custom_reference(const ReferenceArgs& args) {
  fail(ErrorCode::kUnsupported, "the custom op '{}' is not registered", args.attributes.text("op"));
}

}  // namespace

std::vector<Port> declared_outputs(const RuleContext& node) {
  const std::vector<int64_t>& dtypes = node.attributes().integers("dtypes");
  const std::vector<int64_t>& ranks = node.attributes().integers("ranks");
  std::span<const int64_t> sizes = node.attributes().integers("sizes");
  node.require(std::ssize(dtypes) == node.output_count() && ranks.size() == dtypes.size(),
               "it must declare {} outputs", node.output_count());
  std::vector<Port> outputs;
  for (const int64_t rank : ranks) {
    const std::optional<DType> dtype = dtype_from_number(dtypes[outputs.size()]);
    node.require(dtype && rank >= -1 && rank <= std::ssize(sizes), "the declaration of output {} is damaged",
                 outputs.size());
    Port& output = outputs.emplace_back(Port{.dtype = *dtype});
    if (rank < 0) continue;
    output.dims.emplace();
    for (const int64_t size : sizes.first(rank)) output.dims->push_back({size});
    sizes = sizes.subspan(rank);
  }
  return outputs;
}

// Of the random kind, since nothing is known of what it does.
std::vector<OpDef> custom_ops() {
  const std::vector<int64_t> none;
  return {{.name = kCustomOpName,
           .kind = OpKind::kCustom,
           .min_inputs = 0,
           .max_inputs = OpDef::kAny,
           .outputs = OpDef::kAny,
           .defaults = {{"op", std::string()},
                        {"op_version", int64_t{0}},
                        {"attribute_names", std::string()},
                        {"dtypes", none},
                        {"ranks", none},
                        {"sizes", none}},
           .rule = custom_rule,
           .reference = custom_reference,
           .element_use = ElementUse::kStored}};
}

}  // namespace npurt
