#include "apps/common/input_shapes.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {

void fix_input_shapes(std::vector<Port>& inputs, const std::map<std::string, Shape>& shapes) {
  for (const auto& [name, sizes] : shapes) {
    const auto port = std::find_if(inputs.begin(), inputs.end(),
                                   [&wanted = name](const Port& input) { return input.name == wanted; });
    if (port == inputs.end()) {
      fail(ErrorCode::kInvalidArgument, "--shape names '{}', but the model's inputs are {}", name,
           port_names(inputs));
    }
    if (!admits(*port, sizes)) {
      fail(ErrorCode::kInvalidArgument, "input '{}' is {}, so it cannot be {}", name, port_type_text(*port),
           shape_text(sizes));
    }
    port->dims.emplace();
    for (const int64_t size : sizes) port->dims->push_back({size});
  }
}

std::string port_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  return names.empty() ? "none" : names;
}

}  // namespace npurt
