#include <array>
#include <unordered_map>

#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "base/os/atomic_file.h"
#include "graph/limits.h"
#include "graph/op_def.h"
#include "graph/scaled_constants.h"
#include "npurt_generated.h"
#include "runtime/file/model_file.h"
#include "runtime/file/model_file_checksum.h"
#include "runtime/file/optional_inputs.h"
#include "runtime/include/npurt.h"

namespace npurt {
namespace {

using flatbuffers::Offset;

std::span<const std::byte> storage_of(const StoredTensor& weight) {
  return {weight.data, static_cast<size_t>(storage_bytes(weight.desc))};
}

// Each part is built in a statement of its own: the order of a call's arguments varies with the compiler,
// and the file's bytes would vary with it.
class Encoder {
 public:
  Encoder(const Graph& graph, const std::vector<Tie>& ties, const Metadata& metadata,
          std::span<const Tensor> defaults)
      : scalings_(scaled_constants(graph)) {
    builder_.ForceDefaults(true);  // Otherwise -0.0 would be left out as equal to its default.
    if (!defaults.empty()) folded_ = with_defaults_as_constants(graph, defaults);
    const auto main = encode(defaults.empty() ? graph : folded_, 0);
    const auto weights = table_vector(weights_, [&](const StoredTensor* weight) { return encode(*weight); });
    const auto producer = builder_.CreateString(fmt::format("npurt {}", npurt_version()));
    const auto encode_tie = [&](const Tie& tie) { return fb::CreateTie(builder_, tie.input, tie.output); };
    const auto saved_ties = ties.empty() ? 0 : table_vector(ties, encode_tie);
    const auto encode_entry = [&](const Metadata::value_type& entry) {
      const auto key = name(entry.first);
      return fb::CreateMetadataEntry(builder_, key, name(entry.second));
    };
    const auto saved_metadata = metadata.empty() ? 0 : table_vector(metadata, encode_entry);
    const auto encode_port = [&](const Port& port) { return encode(port); };
    const auto saved_inputs =
        defaults.empty() ? 0 : table_vector(std::span(graph.inputs).last(defaults.size()), encode_port);
    const fb::Seal unknown;
    fb::FinishModelBuffer(builder_, fb::CreateModel(builder_, kFormatVersion, producer, main, weights,
                                                    &unknown, saved_ties, saved_metadata, saved_inputs));
    seal();
  }

  std::span<const std::byte> flatbuffer() const {
    return {reinterpret_cast<const std::byte*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }
  // In the weight section's order.
  const std::vector<const StoredTensor*>& weights() const { return weights_; }

 private:
  template <typename Items, typename Encode>
  auto table_vector(const Items& items, Encode encode_item)
      -> Offset<flatbuffers::Vector<decltype(encode_item(*items.begin()))>> {
    std::vector<decltype(encode_item(*items.begin()))> tables;
    tables.reserve(items.size());
    for (const auto& item : items) {
      tables.push_back(encode_item(item));
      if (builder_.GetSize() > FLATBUFFERS_MAX_BUFFER_SIZE / 2) {
        fail(ErrorCode::kUnsupported,
             "the graph takes over 1 GiB without its weights, which is too much to save");
      }
    }
    return builder_.CreateVector(tables);
  }

  Offset<flatbuffers::String> name(const std::string& text) {
    return text.empty() ? 0 : builder_.CreateString(text);
  }

  Offset<fb::Graph> encode(const Graph& graph, int depth) {
    if (depth > kMaxFileNesting) {
      fail(ErrorCode::kUnsupported, "subgraphs nest more than {} deep", kMaxFileNesting);
    }
    check_node_count(node_count_ += std::ssize(graph.nodes));
    const auto values = table_vector(graph.values, [&](const Value& value) { return encode(value); });
    const auto nodes = table_vector(graph.nodes, [&](const Node& node) { return encode(node, depth); });
    const auto inputs = table_vector(graph.inputs, [&](const Port& port) { return encode(port); });
    const auto outputs = table_vector(graph.outputs, [&](const Port& port) { return encode(port); });
    return fb::CreateGraph(builder_, values, nodes, inputs, outputs);
  }

  Offset<fb::Value> encode(const Value& value) {
    if (!value.constant) return fb::CreateValue(builder_, name(value.name));
    const auto [entry, is_new] = weight_index_.try_emplace(value.constant.get(), weights_.size());
    if (is_new) weights_.push_back(value.constant.get());
    return fb::CreateValue(builder_, name(value.name), entry->second);
  }

  Offset<fb::Node> encode(const Node& node, int depth) {
    const auto op = builder_.CreateSharedString(node.op->name.data(), node.op->name.size());
    const auto origin = name(node.name);
    const auto inputs = builder_.CreateVector(node.inputs);
    const auto outputs = builder_.CreateVector(node.outputs);
    const auto attributes = table_vector(node.attributes.entries(), [&](const Attributes::Entry& entry) {
      const auto [kind, value] = encode(entry.second, depth);
      return fb::CreateAttribute(builder_, builder_.CreateSharedString(entry.first), kind, value);
    });
    return fb::CreateNode(builder_, op, node.op->version, origin, inputs, outputs, attributes);
  }

  std::pair<fb::AttributeValue, Offset<void>> encode(const Attribute& attribute, int depth) {
    using Kind = fb::AttributeValue;
    if (const auto* value = std::get_if<int64_t>(&attribute)) {
      return {Kind::Int, fb::CreateInt(builder_, *value).Union()};
    }
    if (const auto* value = std::get_if<double>(&attribute)) {
      return {Kind::Real, fb::CreateReal(builder_, *value).Union()};
    }
    if (const auto* value = std::get_if<std::string>(&attribute)) {
      return {Kind::Text, fb::CreateText(builder_, builder_.CreateString(*value)).Union()};
    }
    if (const auto* value = std::get_if<std::vector<int64_t>>(&attribute)) {
      return {Kind::Ints, fb::CreateIntsDirect(builder_, value).Union()};
    }
    if (const auto* value = std::get_if<std::vector<double>>(&attribute)) {
      return {Kind::Reals, fb::CreateRealsDirect(builder_, value).Union()};
    }
    return {Kind::Graph, encode(*std::get<std::shared_ptr<const Graph>>(attribute), depth + 1).Union()};
  }

  Offset<fb::Port> encode(const Port& port) {
    const auto encode_dim = [&](const DeclaredDim& dim) {
      return fb::CreateDim(builder_, dim.size, name(dim.name));
    };
    const auto dims = port.dims ? table_vector(*port.dims, encode_dim) : 0;
    return fb::CreatePort(builder_, name(port.name), port.value, static_cast<int32_t>(port.dtype), dims);
  }

  std::vector<Offset<fb::Scale>> encode_scales(const StoredTensor& weight) {
    std::vector<Offset<fb::Scale>> scales;
    const auto found = scalings_.find(&weight);
    if (found == scalings_.end()) return scales;
    const Scaling& scaling = found->second;
    for (const auto& [role, tensor] :
         {std::pair{"scale", scaling.scale}, {"zero_point", scaling.zero_point}}) {
      if (tensor != nullptr)
        scales.push_back(fb::CreateScaleDirect(builder_, role, weight_index_.at(tensor), &scaling.group));
    }
    return scales;
  }

  Offset<fb::Weight> encode(const StoredTensor& weight) {
    const std::vector<Offset<fb::Scale>> scales = encode_scales(weight);
    const StorageDesc& desc = weight.desc;
    std::vector<fb::LayoutPart> layout;
    for (const LayoutPart& part : desc.layout) layout.emplace_back(part.block, part.axis, part.merged);
    const std::span<const std::byte> storage = storage_of(weight);
    const int64_t offset = section_bytes_;
    section_bytes_ = round_up(checked_add(offset, std::ssize(storage)), kAlignment);
    const uint64_t checksum = weight_checksum(storage);
    SharedBytes::release_pages(weight.owner, storage);
    return fb::CreateWeightDirect(
        builder_, static_cast<int32_t>(desc.dtype), &desc.base_sizes, &desc.base_strides, &desc.storage_sizes,
        &layout, static_cast<int32_t>(desc.origin_format), static_cast<int32_t>(desc.format), desc.c0,
        nullptr, offset, storage.size(), checksum, scales.empty() ? nullptr : &scales);
  }

  // The lengths and the checksum are known only once the buffer is finished, so they are patched in.
  void seal() {
    auto* seal = const_cast<fb::Seal*>(fb::GetModel(builder_.GetBufferPointer())->seal());
    const int64_t file_bytes = round_up(builder_.GetSize(), kAlignment) + section_bytes_;
    *seal = fb::Seal(builder_.GetSize(), file_bytes, 0);
    *seal = fb::Seal(builder_.GetSize(), file_bytes, graph_checksum(flatbuffer(), seal));
  }

  std::unordered_map<const StoredTensor*, Scaling> scalings_;
  Graph folded_;  // Keeps the default values' descriptors alive.
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<const StoredTensor*> weights_;
  std::unordered_map<const StoredTensor*, uint32_t> weight_index_;
  int64_t section_bytes_ = 0;
  int64_t node_count_ = 0;
};

void write_padded(AtomicFile& file, std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  file.write(bytes);
  file.write(std::span(kZeros).first(round_up(std::ssize(bytes), kAlignment) - bytes.size()));
}

}  // namespace

void write_model_file(const Graph& graph, const std::string& path, const std::vector<Tie>& ties,
                      const Metadata& metadata, std::span<const Tensor> defaults) {
  refuse_optional_states(graph, ties, defaults.size());
  const Encoder encoder(graph, ties, metadata, defaults);
  AtomicFile file(path);
  write_padded(file, encoder.flatbuffer());
  for (const StoredTensor* weight : encoder.weights()) {
    write_padded(file, storage_of(*weight));
    SharedBytes::release_pages(weight->owner, storage_of(*weight));
  }
  file.commit();
}

}  // namespace npurt
