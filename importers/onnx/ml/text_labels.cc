#include "importers/onnx/ml/text_labels.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <unordered_map>
#include <unordered_set>

#include "importers/onnx/ml/domain.h"
#include "importers/onnx/node_order.h"
#include "importers/onnx/op_versions.h"

namespace npurt::onnx {
namespace {

constexpr int64_t kStringType = 8;
// Each result is an element of input 0.
constexpr std::string_view kMovingOps =
    "ArrayFeatureExtractor Compress Expand Flatten Gather GatherElements GatherND Identity Reshape Slice "
    "Split "
    "Squeeze Tile Transpose Unsqueeze";

class TextReplacer {
  using Type = AttributeProto::Type;

 public:
  TextReplacer(GraphProto& graph, TextLabels& result) : graph_(graph), result_(result) {
    for (TensorProto& tensor : graph.initializers) {
      if (tensor.type == kStringType) unread_[tensor.name] = &tensor;
    }
    std::erase_if(graph.inputs, [&](const ValueInfoProto& input) { return unread_.contains(input.name); });
    for (const ValueInfoProto& input : graph.inputs) {
      if (input.type == kStringType) texts_.insert(input.name);
    }
  }

  void run(const NodeOrder& order) {
    const bool takes_text = !texts_.empty();
    for (const NodeProto* listed : order.nodes) {
      NodeProto& node = graph_.nodes[listed - graph_.nodes.data()];
      note_problems(node.name.empty() ? node.outputs[0] : node.name, [&] { replace_in(node); });
    }
    for (const ValueInfoProto& output : graph_.outputs)
      note_problems(output.name, [&] { is_text(output.name); });
    for (const ValueInfoProto& output : graph_.outputs) describe(output);
    // The import refuses such an input itself, and the rest follows from that.
    if (takes_text) result_.blockers.clear();
  }

 private:
  void note_problems(std::string_view name, FunctionRef<void()> step) {
    attempt(result_.blockers, "texts and maps", name, step, [] { return false; });
  }

  int64_t number_of(std::string_view text) {
    const auto [entry, is_new] = numbers_.try_emplace(text, std::ssize(labels_));
    if (is_new) labels_.push_back(text);
    return entry->second;
  }

  TensorProto numbered(const TensorProto& tensor) {
    Shape numbers;
    for (const std::string_view text : string_data(tensor)) numbers.push_back(number_of(text));
    std::string& message = result_.messages.emplace_back();
    protozero::pbf_writer writer(message);
    writer.add_packed_int64(1, tensor.shape.begin(), tensor.shape.end());
    writer.add_int64(2, static_cast<int64_t>(DType::kI64));
    writer.add_packed_int64(7, numbers.begin(), numbers.end());
    return parse_tensor(message);
  }

  // An initializer is replaced when it is first read.
  bool is_text(std::string_view name) {
    if (const auto entry = unread_.extract(name)) {
      texts_.insert(name);
      *entry.mapped() = numbered(*entry.mapped());
      entry.mapped()->name = name;
    }
    return texts_.contains(name);
  }

  // Gives whether one of the named attributes held texts.
  bool replace_attributes(NodeProto& node, std::string_view names) {
    bool has_texts = false;
    for (AttributeProto& attribute : node.attributes) {
      if (!lists_word(names, attribute.name)) continue;
      if (attribute.type == Type::kString) {
        attribute = {.name = attribute.name, .type = Type::kInt, .integer = number_of(attribute.text)};
        has_texts = true;
      } else if (attribute.type == Type::kStrings) {
        attribute.type = Type::kInts;
        attribute.integers.clear();
        for (const std::string_view text : attribute.texts) attribute.integers.push_back(number_of(text));
        has_texts |= !attribute.texts.empty();
      } else if (attribute.type == Type::kTensor && parse_tensor(attribute.text).type == kStringType) {
        attribute.text = numbered(parse_tensor(attribute.text)).message;
        has_texts = true;
      } else if (attribute.name.find("string") != std::string_view::npos) {
        fail(ErrorCode::kInvalidModel, "the attribute '{}' must hold texts", attribute.name);
      }
    }
    return has_texts;
  }

  // The default_string stays, or is added, only where the result is texts.
  bool replace_in_encoder(NodeProto& node, bool reads_text) {
    const bool goes_either_way = replace_attributes(node, "cats_strings classes_strings");
    if (!goes_either_way && replace_attributes(node, "keys_strings keys_tensor") != reads_text)
      fail(ErrorCode::kInvalidModel, "either both the input and the keys are texts, or neither");
    if (goes_either_way && node.op == "OneHotEncoder" && !reads_text)
      fail(ErrorCode::kInvalidModel, "the categories are texts, but the input is not");
    const bool gives_text =
        goes_either_way ? !reads_text : replace_attributes(node, "values_strings values_tensor");
    if (!gives_text) {
      std::erase_if(node.attributes,
                    [](const AttributeProto& entry) { return entry.name == "default_string"; });
    } else if (!replace_attributes(node, "default_tensor") && !replace_attributes(node, "default_string")) {
      if (find_attribute(node.attributes, "default_tensor") != nullptr)
        fail(ErrorCode::kInvalidModel, "default_tensor must hold a text");
      node.attributes.push_back(
          {.name = "default_string", .type = Type::kInt, .integer = number_of("_Unused")});
    }
    return gives_text;
  }

  bool replace_in_constant(NodeProto& node) {
    if (!replace_attributes(node, "value value_string value_strings")) return false;
    for (AttributeProto& attribute : node.attributes) {
      if (attribute.name == "value_string") attribute.name = "value_int";
      if (attribute.name == "value_strings") attribute.name = "value_ints";
    }
    return true;
  }

  // The range of the node's inputs that may be texts, all together.
  static std::pair<size_t, size_t> text_inputs(const NodeProto& node) {
    if (!node.domain.empty() && node.domain != kMlDomain) return {0, 0};
    if (node.op == "Concat" || node.op == "Equal") return {0, node.inputs.size()};
    if (node.op == "Where") return {1, 3};
    const bool takes_one = lists_word(kMovingOps, node.op) ||
                           lists_word("CategoryMapper LabelEncoder OneHotEncoder Shape Size", node.op);
    return {0, takes_one ? 1 : 0};
  }

  // Gives whether it reads any.
  bool check_reads(const NodeProto& node) {
    int64_t texts = 0;
    for (const std::string_view name : names_read(node)) {
      if (maps_.contains(name))
        fail(ErrorCode::kUnsupported,
             "a ZipMap's result can only be an output; export the model without ZipMap");
      texts += is_text(name) ? 1 : 0;
    }
    if (texts == 0) return false;
    const auto [first, end] = text_inputs(node);
    if (end > node.inputs.size() || texts != static_cast<int64_t>(end - first) ||
        !std::all_of(node.inputs.begin() + first, node.inputs.begin() + end,
                     [&](std::string_view name) { return texts_.contains(name); })) {
      fail(ErrorCode::kUnsupported,
           "{} cannot take these texts, which may only be moved, compared or looked up; handle text outside "
           "the "
           "model",
           node.op);
    }
    return true;
  }

  void replace_in(NodeProto& node) {
    const AttributeProto* to = find_attribute(node.attributes, "to");
    if (node.domain.empty() && node.op == "Cast" && to != nullptr && to->integer == kStringType &&
        node.inputs.size() == 1 && is_text(node.inputs[0])) {
      node.op = "Identity";
      node.attributes.clear();
    }
    const bool reads_text = check_reads(node);
    const bool is_ml = node.domain == kMlDomain;
    if (is_ml && node.op == "ZipMap") {
      maps_[node.outputs[0]] = &node;
    } else if (is_ml && lists_word("CategoryMapper LabelEncoder OneHotEncoder", node.op)) {
      if (replace_in_encoder(node, reads_text)) texts_.insert(node.outputs[0]);
    } else if (is_ml && node.op.ends_with("Classifier")) {
      if (replace_attributes(node, "classlabels_strings")) texts_.insert(node.outputs[0]);
    } else if (node.domain.empty() && node.op == "Constant") {
      if (replace_in_constant(node)) texts_.insert(node.outputs[0]);
    } else if (reads_text && !lists_word("Equal Shape Size", node.op)) {
      texts_.insert(node.outputs.begin(), node.outputs.end());
    }
    texts_.erase("");
  }

  void describe(const ValueInfoProto& output) {
    if (texts_.contains(output.name)) {
      result_.metadata[form_key(output.name)] = kLabelForm;
      result_.metadata[labels_key(output.name)] = labels_json(labels_);
    } else if (const auto map = maps_.find(output.name); map != maps_.end()) {
      const AttributeProto* texts = find_attribute(map->second->attributes, "classlabels_strings");
      const AttributeProto* integers = find_attribute(map->second->attributes, "classlabels_int64s");
      result_.metadata[form_key(output.name)] = kZipMapForm;
      result_.metadata[labels_key(output.name)] =
          texts != nullptr && !texts->texts.empty()
              ? labels_json(texts->texts)
              : labels_json(integers != nullptr ? integers->integers : Shape{});
    }
    // Many outputs could otherwise each hold a copy of a long list.
    if (const auto labels = result_.metadata.find(labels_key(output.name)); labels != result_.metadata.end())
      label_bytes_ += std::ssize(labels->second);
    if (label_bytes_ > kMostLabelBytes) fail(ErrorCode::kUnsupported, "the outputs' labels pass 256 MiB");
  }

  static constexpr int64_t kMostLabelBytes = int64_t{1} << 28;

  GraphProto& graph_;
  TextLabels& result_;
  std::vector<std::string_view> labels_;
  std::unordered_map<std::string_view, int64_t> numbers_;
  int64_t label_bytes_ = 0;
  // By the names of tensors.
  std::unordered_set<std::string_view> texts_;
  std::unordered_map<std::string_view, TensorProto*> unread_;
  std::unordered_map<std::string_view, const NodeProto*> maps_;
};

}  // namespace

TextLabels replace_text_labels(GraphProto& graph) {
  TextLabels result;
  if (std::ranges::count(graph.nodes, kMlDomain, &NodeProto::domain) > 0)
    TextReplacer(graph, result).run(order_nodes(graph));
  return result;
}

}  // namespace npurt::onnx
