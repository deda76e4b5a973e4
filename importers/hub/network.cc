#include "importers/hub/network.h"

#include <algorithm>

#include "formats/offload.h"
#include "graph/compose/activations.h"
#include "graph/compose/expectations.h"
#include "graph/compose/norms.h"
#include "importers/borrowed_tensor.h"
#include "importers/hub/task_files.h"
#include "importers/model_inputs.h"

namespace npurt::hub {
namespace {

// A source's pages go as they are copied, so that a model is not held twice.
void release_source(const std::vector<const Weight*>& weights, std::span<const std::byte> bytes) {
  const std::less_equal<> up_to;
  for (const Weight* weight : weights) {
    const std::span<const std::byte> all = weight->data.bytes;
    if (up_to(all.data(), bytes.data()) && up_to(bytes.data() + bytes.size(), all.data() + all.size()))
      SharedBytes::release_pages(weight->data.owner, bytes);
  }
}

}  // namespace

ValueId Import::input(std::string name, DType dtype, std::vector<DeclaredDim> dims) {
  return add_model_input(draft.builder(), {std::move(name), kNoValue, dtype, std::move(dims)}, options);
}

std::optional<Json> Import::read_json(const std::string& path) const {
  const std::optional<std::string> text = checkpoint.read_file(path);
  return text ? std::optional(parse_json(*text, path)) : std::nullopt;
}

void Import::keep_file(const std::string& path) { hub::keep_file(checkpoint.read_file, path, metadata); }

Tensor Network::floats(const std::string& name, const Shape& shape) {
  const Weight& weight = checkpoint_.get(name, shape);
  Tensor tensor = compose::to_floats(weight.rows());
  release_source({&weight}, weight.data.bytes);
  tensor.shape = weight.shape;
  return tensor;
}

ValueId Network::parameter(const std::string& name, const Shape& shape) {
  return builder().constant(std::make_shared<const StoredTensor>(offloaded(as_stored(floats(name, shape)))),
                            name);
}

const Weight& Network::weight_of(const Linear& layer, int64_t inputs) {
  return checkpoint_.get(layer.name + ".weight", {layer.outputs, inputs});
}

const compose::StoredWeight& Network::matrix(std::span<const Linear> layers, int64_t inputs) {
  std::string names;
  for (const Linear& layer : layers) names += layer.name + '\n';
  if (const auto known = matrices_.find(names); known != matrices_.end()) return known->second;

  if (options_.on_progress) options_.on_progress(checkpoint_.used_bytes(), checkpoint_.bytes());
  std::vector<const Weight*> weights;
  std::vector<compose::StoredRows> parts;
  std::vector<Tensor> widened;
  for (const Linear& layer : layers) {
    compose::StoredRows& part = parts.emplace_back(weights.emplace_back(&weight_of(layer, inputs))->rows());
    if (!options_.widens_weights || part.gguf_type == compose::kGgufF32) continue;
    part.bytes = widened.emplace_back(floats(layer.name + ".weight", {layer.outputs, inputs})).bytes();
    part.gguf_type = compose::kGgufF32;
  }
  const compose::StoredWeight stored = compose::add_stored_weight(
      *this, parts, {.release = [&](std::span<const std::byte> bytes) { release_source(weights, bytes); }});
  std::shared_ptr<const StoredTensor>& constant = builder().graph().values[stored.values].constant;
  constant = std::make_shared<const StoredTensor>(offloaded(*constant));
  return matrices_.emplace(names, stored).first->second;
}

std::vector<std::span<const Linear>> Network::runs_of(const std::vector<Linear>& layers, int64_t inputs) {
  std::vector<std::span<const Linear>> runs;
  for (const Linear& layer : layers) {
    const int64_t type = weight_of(layer, inputs).gguf_type;
    if (!runs.empty() && (options_.widens_weights || type == weight_of(runs.back()[0], inputs).gguf_type)) {
      runs.back() = {runs.back().data(), runs.back().size() + 1};
    } else {
      runs.emplace_back(&layer, 1);
    }
  }
  return runs;
}

ValueId Network::product(ValueId x, std::span<const Linear> layers) {
  builder().set_origin(layers[0].name);
  const compose::StoredWeight& weight = matrix(layers, fixed_size(x, -1));
  const ValueId y = compose::multiply(*this, x, weight);
  if (std::ranges::none_of(layers, &Linear::has_bias)) return y;
  const Tensor bias = Tensor::allocate(DType::kF32, {weight.columns});
  for (float* next = bias.as<float>(); const Linear& layer : layers) {
    if (layer.has_bias)
      std::copy_n(floats(layer.name + ".bias", {layer.outputs}).as<float>(), layer.outputs, next);
    next += layer.outputs;
  }
  return shifted(y, builder().constant(bias, layers[0].name + ".bias"));
}

std::vector<ValueId> Network::linears(ValueId x, const std::vector<Linear>& layers) {
  std::vector<ValueId> results;
  for (const std::span<const Linear> run : runs_of(layers, fixed_size(x, -1))) {
    const ValueId joined = product(x, run);
    for (int64_t start = 0; const Linear& layer : run) {
      results.push_back(run.size() == 1 ? joined : slice(joined, -1, start, start + layer.outputs));
      start += layer.outputs;
    }
  }
  return results;
}

ValueId Network::joined_linears(ValueId x, const std::vector<Linear>& layers) {
  std::vector<ValueId> parts;
  for (const std::span<const Linear> run : runs_of(layers, fixed_size(x, -1)))
    parts.push_back(product(x, run));
  return parts.size() == 1 ? parts[0] : concat(std::move(parts), -1);
}

ValueId Network::embedding(ValueId indices, const std::string& name, int64_t rows, int64_t width,
                           bool is_tied) {
  builder().set_origin(name);
  const Linear layer{name, rows};
  const Weight& weight = weight_of(layer, width);
  if (is_tied || (weight.gguf_type != compose::kGgufF32 && !options_.widens_weights))
    return compose::gather(*this, indices, matrix({&layer, 1}, width));
  const ValueId table =
      weight.gguf_type == compose::kGgufF32
          ? builder().constant(tensor_over(DType::kF32, weight.shape, weight.data), weight.name)
          : parameter(name + ".weight", weight.shape);
  return compose::look_up(*this, table, indices);
}

ValueId Network::layer_norm(ValueId x, const std::string& name, double epsilon) {
  builder().set_origin(name);
  const Shape width{fixed_size(x, -1)};
  const bool is_old = checkpoint_.has(name + ".gamma");
  const ValueId scale = parameter(name + (is_old ? ".gamma" : ".weight"), width);
  const ValueId bias = parameter(name + (is_old ? ".beta" : ".bias"), width);
  return compose::normalize(*this, {.centred = true, .axis = -1, .epsilon = epsilon}, x, scale, bias);
}

ValueId Network::rms_norm(ValueId x, const std::string& name, double epsilon, float offset) {
  builder().set_origin(name);
  const Tensor scale = floats(name + ".weight", {fixed_size(x, -1)});
  for (float& factor : std::span(scale.as<float>(), scale.count())) factor += offset;
  return compose::normalize(*this, {.centred = false, .axis = -1, .epsilon = epsilon}, x,
                            builder().constant(scale, name + ".weight"), kNoValue);
}

ValueId Network::activate(ValueId x, const Config& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return add("Silu", {x});
  if (name == "gelu" || name == "gelu_python") return add("Gelu", {x});
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return add("GeluTanh", {x});
  if (name == "quick_gelu") return compose::swish(*this, x, 1.702);
  if (name == "tanh") return add("Tanh", {x});
  if (name != "relu" && name != "relu2")
    config.refuse(key, "npurt has gelu, gelu_new, gelu_pytorch_tanh, quick_gelu, relu, relu2, silu and tanh");
  const ValueId positive = with_scalar("Max", x, 0);
  return name == "relu" ? positive : add("Mul", {positive, positive});
}

}  // namespace npurt::hub
