#include "importers/onnx/proto.h"

#include <algorithm>
#include <bit>
#include <protozero/pbf_reader.hpp>
#include <unordered_set>

#include "base/error.h"
#include "base/function_ref.h"
#include "graph/limits.h"

namespace npurt::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is used as it lies");

using protozero::pbf_wire_type;

// One field of a message. Each getter checks the wire type.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : number(reader.tag()), wire_(reader.wire_type()) {
    if (wire_ == pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else if (wire_ == pbf_wire_type::varint) {
      bits_ = reader.get_uint64();
    } else {
      bits_ = wire_ == pbf_wire_type::fixed32 ? reader.get_fixed32() : reader.get_fixed64();
    }
  }

  std::string_view bytes() const {
    expect(pbf_wire_type::length_delimited);
    return bytes_;
  }
  int64_t integer() const { return static_cast<int64_t>(scalar(pbf_wire_type::varint)); }
  uint64_t scalar(pbf_wire_type wire) const {
    expect(wire);
    return bits_;
  }

  // The entries of a repeated number, packed or not.
  void each_scalar(pbf_wire_type wire, FunctionRef<void(uint64_t)> visit) const {
    if (wire_ != pbf_wire_type::length_delimited) return visit(scalar(wire));
    const char* end = bytes_.data() + bytes_.size();
    const int width = wire == pbf_wire_type::fixed32 ? 4 : 8;
    for (const char* next = bytes_.data(); next != end;) {
      uint64_t bits = 0;
      if (wire == pbf_wire_type::varint) {
        bits = protozero::decode_varint(&next, end);
      } else {
        if (end - next < width) throw protozero::end_of_buffer_exception();
        std::memcpy(&bits, next, width);
        next += width;
      }
      visit(bits);
    }
  }

  void append_to(std::vector<int64_t>& numbers) const {
    each_scalar(pbf_wire_type::varint, [&](uint64_t bits) { numbers.push_back(static_cast<int64_t>(bits)); });
  }

  const uint32_t number;

 private:
  void expect(pbf_wire_type wire) const {
    if (wire_ != wire) throw protozero::unknown_pbf_wire_type_exception();
  }

  pbf_wire_type wire_;
  std::string_view bytes_;
  uint64_t bits_ = 0;
};

void each_field(std::string_view message, FunctionRef<void(const Field&)> visit) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) visit(Field(reader));
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorCode::kInvalidModel, "the file is cut short, or is not in ONNX's format");
  } catch (const protozero::exception&) {
    fail(ErrorCode::kInvalidModel, "the file is damaged, or is not in ONNX's format");
  }
}

double to_real(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
std::string_view to_domain(std::string_view name) { return name == "ai.onnx" ? "" : name; }

void add_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) domain = to_domain(field.bytes());
    if (field.number == 2) version = field.integer();
  });
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, std::numeric_limits<int>::max()));
}

DeclaredDim parse_dim(std::string_view message) {
  DeclaredDim dim;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) dim.size = std::max<int64_t>(field.integer(), -1);
    if (field.number == 2) dim.name = field.bytes();
  });
  return dim;
}

void read_tensor_type(std::string_view message, ValueInfoProto& info) {
  info.kind = "tensor";
  each_field(message, [&](const Field& field) {
    if (field.number == 1) info.type = field.integer();
    if (field.number != 2) return;
    info.dims.emplace();
    each_field(field.bytes(), [&](const Field& dim) {
      if (dim.number == 1) info.dims->push_back(parse_dim(dim.bytes()));
    });
  });
}

ValueInfoProto parse_value_info(std::string_view message) {
  ValueInfoProto info;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) info.name = field.bytes();
    if (field.number != 2) return;
    each_field(field.bytes(), [&](const Field& type) {
      if (type.number == 1) read_tensor_type(type.bytes(), info);
      if (type.number == 4) info.kind = "sequence";
      if (type.number == 5) info.kind = "map";
      if (type.number == 8) info.kind = "sparse tensor";
      if (type.number == 9) info.kind = "optional";
    });
  });
  return info;
}

GraphProto parse_graph(std::string_view message, int depth);

// Returns the type that the field implies, which old files do not state.
AttributeProto::Type read_attribute_value(const Field& field, AttributeProto& attribute, int depth) {
  using enum AttributeProto::Type;
  switch (field.number) {
    case 2:
      attribute.real = to_real(field.scalar(pbf_wire_type::fixed32));
      return kFloat;
    case 3:
      attribute.integer = field.integer();
      return kInt;
    case 4:
    case 5:
    case 22:
      attribute.text = field.bytes();
      return field.number == 4 ? kString : (field.number == 5 ? kTensor : kSparseTensor);
    case 6:
      attribute.graph = std::make_shared<const GraphProto>(parse_graph(field.bytes(), depth + 1));
      return kGraph;
    case 7:
      field.each_scalar(pbf_wire_type::fixed32,
                        [&](uint64_t bits) { attribute.reals.push_back(to_real(bits)); });
      return kFloats;
    case 8:
      field.append_to(attribute.integers);
      return kInts;
    case 9:
      attribute.texts.push_back(field.bytes());
      return kStrings;
    default:
      return kUnset;
  }
}

AttributeProto parse_attribute(std::string_view message, int depth) {
  AttributeProto attribute;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) attribute.name = field.bytes();
    if (field.number == 20) attribute.type = static_cast<AttributeProto::Type>(field.integer());
    if (field.number == 21) attribute.reference = field.bytes();
    const AttributeProto::Type implied = read_attribute_value(field, attribute, depth);
    if (attribute.type == AttributeProto::Type::kUnset) attribute.type = implied;
  });
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) node.inputs.push_back(field.bytes());
    if (field.number == 2) node.outputs.push_back(field.bytes());
    if (field.number == 3) node.name = field.bytes();
    if (field.number == 4) node.op = field.bytes();
    if (field.number == 5) node.attributes.push_back(parse_attribute(field.bytes(), depth));
    if (field.number == 7) node.domain = to_domain(field.bytes());
    if (field.number == 8) node.overload = field.bytes();
  });
  return node;
}

std::vector<std::string_view> outer_names(const GraphProto& graph) {
  std::unordered_set<std::string_view> seen;
  for (const ValueInfoProto& input : graph.inputs) seen.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) seen.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) seen.insert(tensor.values.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  std::vector<std::string_view> names;
  const auto note = [&](std::string_view name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) std::ranges::for_each(names_read(node), note);
  for (const ValueInfoProto& output : graph.outputs) note(output.name);
  return names;
}

GraphProto parse_graph(std::string_view message, int depth) {
  if (depth > kMaxNesting) fail(ErrorCode::kUnsupported, "subgraphs nest more than {} deep", kMaxNesting);
  GraphProto graph;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) graph.nodes.push_back(parse_node(field.bytes(), depth));
    if (field.number == 2) graph.name = field.bytes();
    if (field.number == 5) graph.initializers.push_back(parse_tensor(field.bytes()));
    if (field.number == 10) graph.description = field.bytes();
    if (field.number == 11) graph.inputs.push_back(parse_value_info(field.bytes()));
    if (field.number == 12) graph.outputs.push_back(parse_value_info(field.bytes()));
    if (field.number == 13) graph.value_infos.push_back(parse_value_info(field.bytes()));
    if (field.number == 15) graph.sparse_initializers.push_back(parse_sparse_tensor(field.bytes()));
    check_node_count(std::ssize(graph.nodes));
  });
  if (depth > 0) graph.outer_names = outer_names(graph);
  return graph;
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) function.name = field.bytes();
    if (field.number == 4) function.body.inputs.push_back({field.bytes()});
    if (field.number == 5) function.body.outputs.push_back({field.bytes()});
    if (field.number == 6) function.attributes.push_back({field.bytes()});
    if (field.number == 7) function.body.nodes.push_back(parse_node(field.bytes(), 0));
    if (field.number == 9) add_opset(field.bytes(), function.opsets);
    if (field.number == 10) function.domain = to_domain(field.bytes());
    if (field.number == 11) function.attributes.push_back(parse_attribute(field.bytes(), 0));
    if (field.number == 13) function.overload = field.bytes();
    check_node_count(std::ssize(function.body.nodes));
  });
  return function;
}

void add_entry(std::string_view message, std::map<std::string_view, std::string_view>& entries) {
  std::string_view key;
  std::string_view value;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) key = field.bytes();
    if (field.number == 2) value = field.bytes();
  });
  entries[key] = value;
}

}  // namespace

ModelProto parse_model(std::string_view message) {
  ModelProto model;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) model.ir_version = field.integer();
    if (field.number == 2) model.producer_name = field.bytes();
    if (field.number == 3) model.producer_version = field.bytes();
    if (field.number == 4) model.domain = field.bytes();
    if (field.number == 5) model.version = field.integer();
    if (field.number == 6) model.description = field.bytes();
    if (field.number == 7) model.graph = parse_graph(field.bytes(), 0);
    if (field.number == 8) add_opset(field.bytes(), model.opsets);
    if (field.number == 14) add_entry(field.bytes(), model.properties);
    if (field.number == 25) model.functions.push_back(parse_function(field.bytes()));
  });
  return model;
}

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor{.message = message};
  each_field(message, [&](const Field& field) {
    if (field.number == 1) field.append_to(tensor.shape);
    if (field.number == 2) tensor.type = field.integer();
    if (field.number == 8) tensor.name = field.bytes();
    if (field.number == 9) tensor.raw = field.bytes();
    if (field.number == 13) add_entry(field.bytes(), tensor.external);
    if (field.number == 14) tensor.is_external = field.integer() == 1;
  });
  return tensor;
}

SparseTensorProto parse_sparse_tensor(std::string_view message) {
  SparseTensorProto tensor;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) tensor.values = parse_tensor(field.bytes());
    if (field.number == 2) tensor.indices = parse_tensor(field.bytes());
    if (field.number == 3) field.append_to(tensor.shape);
  });
  return tensor;
}

std::vector<std::byte> typed_data(const TensorProto& tensor, int entry_bytes) {
  std::vector<std::byte> data;
  const auto append = [&](uint64_t bits) {
    for (int byte = 0; byte < entry_bytes; ++byte) data.push_back(static_cast<std::byte>(bits >> (8 * byte)));
  };
  each_field(tensor.message, [&](const Field& field) {
    if (field.number == 4) field.each_scalar(pbf_wire_type::fixed32, append);
    if (field.number == 10) field.each_scalar(pbf_wire_type::fixed64, append);
    if (field.number == 5 || field.number == 7 || field.number == 11) {
      field.each_scalar(pbf_wire_type::varint, append);
    }
  });
  return data;
}

std::vector<std::string_view> string_data(const TensorProto& tensor) {
  std::vector<std::string_view> texts;
  each_field(tensor.message, [&](const Field& field) {
    if (field.number == 6) texts.push_back(field.bytes());
  });
  return texts;
}

const AttributeProto* find_attribute(std::span<const AttributeProto> attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::vector<std::string_view> names_read(const NodeProto& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    names.insert(names.end(), attribute.graph->outer_names.begin(), attribute.graph->outer_names.end());
  }
  std::erase(names, "");
  return names;
}

}  // namespace npurt::onnx
