#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {

ValueId shaped_input(Lowering& node, int input, std::string_view role, SizeLists expected) {
  const ValueId value = node.input(input);
  return expect_shape(node, value, role, value, std::move(expected));
}

ValueId scalar_input(Lowering& node, int input, std::string_view role) {
  const ValueId value = node.input(input);
  if (node.known_rank(value) == 0) return value;
  const ValueId flat = node.reshape_to(value, {-1});
  return node.reshape_to(expect_shape(node, flat, role, flat, {node.list({1})}), {});
}

}  // namespace npurt::onnx
