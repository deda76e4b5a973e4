#include "importers/model_inputs.h"

#include <fmt/format.h>

#include <unordered_set>

#include "base/error.h"

namespace npurt {

void check_input_names(std::span<const std::string> names, const ImportOptions& options) {
  std::unordered_set<std::string_view> distinct;
  for (const std::string& name : names) {
    if (!distinct.insert(name).second) fail(ErrorCode::kInvalidModel, "it has two inputs named '{}'", name);
  }
  for (const auto& [name, sizes] : options.input_shapes) {
    if (distinct.contains(name)) continue;
    fail(ErrorCode::kInvalidArgument, "a shape is given for '{}', but the inputs are '{}'", name,
         fmt::join(names, "', '"));
  }
}

ValueId add_model_input(GraphBuilder& builder, Port declared, const ImportOptions& options) {
  if (const auto given = options.input_shapes.find(declared.name); given != options.input_shapes.end()) {
    const Shape& sizes = given->second;
    element_count(sizes);
    if (!admits(declared, sizes)) {
      fail(ErrorCode::kInvalidArgument, "the shape {} does not fit the model's {}", shape_text(sizes),
           port_type_text(declared));
    }
    declared.dims.emplace();
    for (const int64_t size : sizes) declared.dims->push_back({size});
  }
  return builder.input(declared.name, declared.dtype, declared.dims);
}

}  // namespace npurt
