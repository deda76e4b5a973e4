// Builds a graph node by node, inferring each as it is added.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

class GraphBuilder {
 public:
  // Appends to `graph`. Adding a value invalidates references into graph.values.
  GraphBuilder(Graph& graph, ShapeEnv& env) : graph_(graph), env_(env) {}

  Graph& graph() const { return graph_; }
  ShapeEnv& env() const { return env_; }

  // The name that the nodes added from now on carry.
  void set_origin(std::string name) { origin_ = std::move(name); }

  ValueId input(std::string name, DType dtype, std::optional<std::vector<DeclaredDim>> dims);
  void output(std::string name, ValueId value);

  ValueId constant(std::shared_ptr<const StoredTensor> stored, std::string name = {});
  ValueId constant(const Tensor& tensor, std::string name = {});
  ValueId scalar(DType dtype, double number);
  // A 1-D int64 constant.
  ValueId integers(const std::vector<int64_t>& numbers);

  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> add_multi(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                                 int outputs);

 private:
  ValueId new_value(Value value);

  Graph& graph_;
  ShapeEnv& env_;
  std::string origin_;
};

}  // namespace npurt
