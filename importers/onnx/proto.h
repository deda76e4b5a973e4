// The parts of onnx.proto that the importer uses, read in place: every view points into the mapped file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace npurt::onnx {

// Of subgraphs and function calls together, which are lowered by recursion.
inline constexpr int kMaxNesting = 64;

struct TensorProto {
  std::string_view name;
  int64_t type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::string_view message;  // All of it, for the typed fields.
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;  // "location", "offset", "length"
};

struct SparseTensorProto {
  TensorProto values;  // It holds the name.
  TensorProto indices;
  Shape shape;
};

struct GraphProto;

struct AttributeProto {
  enum class Type {
    kUnset = 0,
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
    kSparseTensor = 11,
  };

  std::string_view name;
  std::string_view reference;  // In a function's body: the attribute of the call that it stands for.
  Type type = Type::kUnset;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;  // Also the serialised tensor or sparse tensor.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> texts;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view op;
  std::string_view domain;  // Empty for ONNX's own.
  std::string_view overload;
  std::vector<std::string_view> inputs;  // An empty name is left out.
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  std::string_view kind;  // "tensor", "sequence", ..., or empty where no type is given.
  int64_t type = 0;
  std::optional<std::vector<DeclaredDim>> dims;
};

struct GraphProto {
  std::string_view name;
  std::string_view description;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<SparseTensorProto> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<ValueInfoProto> value_infos;
  // Of a subgraph: the names that it, or one inside it, takes from outside.
  std::vector<std::string_view> outer_names;
};

// The version of each domain.
using Opsets = std::map<std::string_view, int>;

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  GraphProto body;
  std::vector<AttributeProto> attributes;  // With their defaults; of type kUnset where there is none.
  Opsets opsets;
};

struct ModelProto {
  std::optional<GraphProto> graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
  int64_t ir_version = 0;
  std::string_view producer_name;
  std::string_view producer_version;
  std::string_view domain;
  std::optional<int64_t> version;
  std::string_view description;
  std::map<std::string_view, std::string_view> properties;
};

// These refuse what is not protobuf.
ModelProto parse_model(std::string_view message);
TensorProto parse_tensor(std::string_view message);
SparseTensorProto parse_sparse_tensor(std::string_view message);

// The entries of a tensor's typed fields, each as its low `entry_bytes` bytes.
std::vector<std::byte> typed_data(const TensorProto& tensor, int entry_bytes);
std::vector<std::string_view> string_data(const TensorProto& tensor);

const AttributeProto* find_attribute(std::span<const AttributeProto> attributes, std::string_view name);
// The node's inputs, and what its subgraphs take from outside.
std::vector<std::string_view> names_read(const NodeProto& node);

}  // namespace npurt::onnx
