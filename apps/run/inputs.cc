#include "apps/run/inputs.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <random>

#include "apps/common/input_shapes.h"
#include "apps/image/picture.h"
#include "apps/npy.h"
#include "apps/run/summary.h"
#include "base/error.h"
#include "base/os/mapped_file.h"
#include "formats/element.h"
#include "importers/tensor_proto.h"

namespace npurt {
namespace {

// NumPy makes float64 and int64 unless it is told otherwise. Between the two kinds nothing is converted:
// bytes for a float input, say, would need a scale that nobody has stated.
Tensor in_dtype_of(const Port& port, const Tensor& tensor, const std::string& path) {
  if (tensor.dtype == port.dtype) return tensor;
  const auto refuse = [&](const std::string& what) {
    fail(ErrorCode::kInvalidArgument, "input '{}' is {}, but '{}' holds {}", port.name, port_type_text(port),
         path, what);
  };
  if (is_float(tensor.dtype) != is_float(port.dtype))
    refuse(fmt::format("{}; save it as {}", dtype_name(tensor.dtype), dtype_name(port.dtype)));
  Tensor result = Tensor::allocate(port.dtype, tensor.shape);
  for (int64_t index = 0, count = tensor.count(); index < count; ++index) {
    const double value = load_double(tensor.dtype, tensor.data, index);
    if (is_float(port.dtype)) {
      store_double(port.dtype, result.data, index, value, /*saturate=*/false);
    } else {
      store_int(port.dtype, result.data, index, load_int(tensor.dtype, tensor.data, index));
    }
    const double kept = load_double(port.dtype, result.data, index);
    if (is_float(port.dtype) ? std::isfinite(kept) != std::isfinite(value) : kept != value)
      refuse(fmt::format("{}, which is out of its range, as element {}", element_text(tensor, index), index));
  }
  return result;
}

Tensor read_array(const MappedFile& file, const std::string& path) {
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (text.starts_with("\x93NUMPY") || path.ends_with(".npy")) return read_npy(path);
  try {
    return read_tensor_proto(path);  // It has no signature to tell it by.
  } catch (const Error& error) {
    if (path.ends_with(".pb")) throw;
    fail(error.code(), "'{}' is not a .npy, TensorProto .pb, PNG or JPEG file", path);
  }
}

// Names and paths may both hold '=', so the longest name that fits decides.
const Port* named_port(const std::vector<Port>& ports, const std::string& argument) {
  const Port* named = nullptr;
  for (const Port& port : ports) {
    const bool is_longer = named == nullptr || port.name.size() > named->name.size();
    if (is_longer && argument.starts_with(port.name + '=')) named = &port;
  }
  if (const size_t equals = argument.find('=');
      named == nullptr && equals != std::string::npos && !std::filesystem::exists(argument)) {
    fail(ErrorCode::kInvalidArgument, "the model has no input '{}'; its inputs are {}",
         argument.substr(0, equals), port_names(ports));
  }
  return named;
}

// The open sizes that `shapes` gives, by their names.
std::map<std::string, int64_t> named_sizes(const std::vector<Port>& ports,
                                           const std::map<std::string, Shape>& shapes) {
  std::map<std::string, int64_t> sizes;
  for (const Port& port : ports) {
    const auto given = shapes.find(port.name);
    if (given == shapes.end() || !port.dims) continue;
    for (size_t axis = 0; axis < port.dims->size(); ++axis) {
      const DeclaredDim& dim = (*port.dims)[axis];
      if (dim.size < 0 && !dim.name.empty()) sizes.emplace(dim.name, given->second[axis]);
    }
  }
  return sizes;
}

}  // namespace

std::vector<std::optional<std::string>> assign_files(const std::vector<Port>& ports,
                                                     const std::vector<std::string>& arguments) {
  std::vector<std::optional<std::string>> paths(ports.size());
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    if (const Port* port = named_port(ports, argument)) {
      std::optional<std::string>& path = paths[port - ports.data()];
      if (path) fail(ErrorCode::kInvalidArgument, "input '{}' is given twice", port->name);
      path = argument.substr(port->name.size() + 1);
    } else {
      unnamed.push_back(argument);
    }
  }
  for (const std::string& path : unnamed) {
    const auto vacant = std::find(paths.begin(), paths.end(), std::nullopt);
    if (vacant == paths.end()) {
      fail(ErrorCode::kInvalidArgument, "no input is left for '{}'; the model's inputs are {}", path,
           port_names(ports));
    }
    *vacant = path;
  }
  return paths;
}

std::vector<Tensor> read_inputs(const std::vector<Port>& ports, const std::vector<std::string>& arguments,
                                const ImageOptions& images, std::span<const Tensor> defaults) {
  const std::vector<std::optional<std::string>> paths = assign_files(ports, arguments);
  const size_t required = ports.size() - defaults.size();
  std::vector<Tensor> inputs;
  bool has_image = false;
  for (const Port& port : ports) {
    const std::optional<std::string>& path = paths[inputs.size()];
    if (!path && inputs.size() >= required) {
      inputs.push_back(defaults[inputs.size() - required]);
      continue;
    }
    if (!path) {
      fail(ErrorCode::kInvalidArgument, "input '{0}' ({1}) is missing; add -i {0}=FILE", port.name,
           port_type_text(port));
    }
    const MappedFile file(*path);
    has_image = has_image || is_image(file.bytes());
    inputs.push_back(is_image(file.bytes()) ? image_input(file.bytes(), *path, port, images)
                                            : in_dtype_of(port, read_array(file, *path), *path));
  }
  if (!has_image && images != ImageOptions{}) {
    fail(ErrorCode::kInvalidArgument, "'{}' is no PNG or JPEG file, so the image flags would do nothing",
         arguments.at(0));
  }
  return inputs;
}

std::vector<Tensor> random_inputs(const std::vector<Port>& ports,
                                  const std::map<std::string, Shape>& shapes) {
  std::vector<Port> fixed = ports;
  fix_input_shapes(fixed, shapes);
  const std::map<std::string, int64_t> named = named_sizes(ports, shapes);
  std::mt19937 random;  // Its sequence is fixed by the standard, unlike the distributions'.
  std::vector<Tensor> inputs;
  for (const Port& port : fixed) {
    if (!port.dims) {
      fail(ErrorCode::kInvalidArgument,
           "input '{0}' has no declared rank; add --shape {0}=SIZES, or -i {0}=FILE", port.name);
    }
    Shape shape;
    for (const DeclaredDim& dim : *port.dims) {
      const int64_t open = named.contains(dim.name) ? named.at(dim.name) : 1;
      shape.push_back(dim.size < 0 ? open : dim.size);
    }
    const Tensor& input = inputs.emplace_back(Tensor::allocate(port.dtype, shape));
    for (int64_t index = 0, count = input.count(); index < count; ++index) {
      const double fraction = static_cast<double>(random() >> 8) * 0x1p-24;
      store_double(port.dtype, input.data, index, is_float(port.dtype) ? fraction : (fraction < 0.5 ? 1 : 0));
    }
  }
  return inputs;
}

}  // namespace npurt
