#include "importers/draft.h"

#include "graph/compose/composer.h"

namespace npurt {

CertainDims certain_dims(const Value& value) {
  if (!value.dims) return std::nullopt;
  std::vector<DeclaredDim> dims;
  for (const Dim& dim : *value.dims) dims.push_back({dim.is_constant() ? dim.constant() : -1});
  return dims;
}

ValueId Draft::bring(const Draft& owner, ValueId value) {
  if (&owner == this) return value;
  const ValueId outer_value = outer_->bring(owner, value);
  const auto [place, is_new] = brought_.emplace(outer_value, kNoValue);
  if (!is_new) return place->second;
  const Value& source = outer_->graph_.values[outer_value];
  if (source.constant) return place->second = builder_.constant(source.constant, source.name);
  const std::optional<Tensor> known = compose::Composer(outer_->builder_).known_tensor(outer_value);
  return place->second =
             known && !hides_sizes_ ? builder_.constant(*known, source.name) : add_capture(outer_value);
}

ValueId Draft::add_capture(ValueId outer_value) {
  const Value& source = outer_->graph_.values[outer_value];
  CertainDims dims = certain_dims(source);
  if (dims && hides_sizes_) dims->assign(dims->size(), {});
  captures_.push_back(outer_value);
  return builder_.input(source.name, source.dtype, std::move(dims));
}

ValueId Draft::add_iteration() {
  return iteration_ = builder_.input({}, DType::kI64, std::vector<DeclaredDim>{});
}

ValueId Draft::iteration_key() {
  const ValueId outer_key = outer_ == nullptr ? kNoValue : outer_->iteration_key();
  if (outer_key == kNoValue) return iteration_;
  const ValueId key = bring(*outer_, outer_key);
  if (iteration_ == kNoValue) return key;
  constexpr double kSpacing = 1000003;
  return builder_.add("Add", {compose::Composer(builder_).with_scalar("Mul", key, kSpacing), iteration_});
}

void Draft::settle() {
  lift_float16_limits(graph_, env_, float16_limits_);
  remove_dead_code(graph_);
}

std::shared_ptr<const Graph> Draft::finish(std::span<const ValueId> results,
                                           std::span<const ValueId> captures) {
  const size_t own = graph_.inputs.size() - captures_.size();
  std::map<ValueId, size_t> places;
  for (size_t i = 0; i < captures_.size(); ++i) places[captures_[i]] = own + i;
  std::vector<Port> inputs(graph_.inputs.begin(), graph_.inputs.begin() + static_cast<ptrdiff_t>(own));
  for (const ValueId capture : captures) {
    const auto [place, is_unused] = places.emplace(capture, graph_.inputs.size());
    if (is_unused) add_capture(capture);
    inputs.push_back(graph_.inputs[place->second]);
  }
  graph_.inputs = std::move(inputs);
  for (const ValueId result : results) builder_.output(graph_.values[result].name, result);
  settle();
  return std::make_shared<const Graph>(std::move(graph_));
}

}  // namespace npurt
