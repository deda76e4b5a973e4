#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "graph/infer.h"
#include "graph/limits.h"
#include "graph/op_def.h"
#include "graph/scaled_constants.h"
#include "npurt_generated.h"
#include "runtime/file/file_watch.h"
#include "runtime/file/model_file.h"
#include "runtime/file/model_file_checksum.h"
#include "runtime/file/optional_inputs.h"
#include "runtime/file/upgrade.h"

namespace npurt {
namespace {

constexpr auto kDamaged = ErrorCode::kInvalidModel;
constexpr int kMaxLayoutParts = 2 * kMaxRank;
// A model this small may run in a few microseconds, which watching its file would add to.
constexpr size_t kMostCopiedBytes = size_t{1} << 20;
using Bytes = std::span<const std::byte>;

struct Source {
  SharedBytes contents;
  const std::string& name;
  std::shared_ptr<const MappedFile> mapping;  // Null unless the contents are its.
  FileStamp stamp{};                          // From before they were read.
};

const fb::Model& verified_root(Bytes file) {
  if (!is_model_file(file)) fail(kDamaged, "it is not a .fb model; npu-convert makes one");
  const size_t reach = std::min<size_t>(file.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  // A subgraph lies three tables below its parent, and a table takes at least four bytes.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()), reach,
                                 3 * kMaxFileNesting + 16, reach / 4);
  if (!fb::VerifyModelBuffer(verifier)) fail(kDamaged, "it is damaged or cut short; convert the model again");

  const fb::Model& model = *fb::GetModel(file.data());
  if (model.format_version() == 0) fail(kDamaged, "it has no format version");
  if (model.format_version() > kFormatVersion) {
    fail(ErrorCode::kUnsupported,
         "it has format version {}, and this release reads up to {}; use a newer npurt",
         model.format_version(), kFormatVersion);
  }
  return model;
}

// Checks the seal, and returns the weight section.
Bytes unseal(const fb::Seal& seal, Bytes file) {
  if (seal.file_bytes() != file.size()) {
    fail(kDamaged, "it is {}: it has {} bytes, and should have {}",
         file.size() < seal.file_bytes() ? "cut short" : "damaged", file.size(), seal.file_bytes());
  }
  const size_t seal_end = reinterpret_cast<const std::byte*>(&seal + 1) - file.data();
  if (seal.graph_bytes() < seal_end || seal.graph_bytes() > file.size() ||
      (seal.checksum() != 0 && seal.checksum() != graph_checksum(file.first(seal.graph_bytes()), &seal))) {
    fail(kDamaged, "it is damaged: the graph does not match its checksum; convert the model again");
  }
  return file.subspan(
      std::min<size_t>(round_up(static_cast<int64_t>(seal.graph_bytes()), kAlignment), file.size()));
}

DType dtype_of(int32_t number) {
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) fail(ErrorCode::kUnsupported, "{} is not the number of a dtype that this release has", number);
  return *dtype;
}

// Keeps a graph in SSA form as its parts are read.
class Definitions {
 public:
  explicit Definitions(const Graph& graph) {
    for (const Value& value : graph.values) defined_.push_back(value.constant != nullptr);
  }

  void define(ValueId value) {
    if (is_defined(value)) fail(kDamaged, "value {} is defined twice", value);
    defined_[value] = true;
  }

  void use(ValueId value) const {
    if (!is_defined(value)) fail(kDamaged, "value {} is read before it is defined", value);
  }

 private:
  bool is_defined(ValueId value) const {
    if (value < 0 || value >= std::ssize(defined_)) fail(kDamaged, "there is no value {}", value);
    return defined_[value];
  }

  std::vector<bool> defined_;
};

// Runs every rule as far as it goes with open sizes. Callers size their buffers by the outputs' declared
// dtypes.
void check_types(Graph graph) {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  for (const Port& port : graph.outputs) {
    if (port.dtype == graph.dtype(port.value)) continue;
    fail(kDamaged, "the output '{}' is declared as {}, but is {}", port.name, dtype_name(port.dtype),
         dtype_name(graph.dtype(port.value)));
  }
}

class Decoder {
 public:
  explicit Decoder(const Source& source) : source_(source), file_(source.contents) {}

  ModelFile decode(bool verify_weights, int threads) && {
    const fb::Model& model = verified_root(file_.bytes);
    if (model.seal() != nullptr) section_ = unseal(*model.seal(), file_.bytes);
    budget_ = 8 * (std::ssize(file_.bytes) - std::ssize(section_));
    weights_ = list(model.weights(), [&](const fb::Weight* saved) { return weight(*saved); });
    Graph main = graph(*model.graph(), 0);
    std::vector<Port> optional =
        list(model.optional_inputs(), [&](const fb::Port* item) { return port(*item); });
    std::vector<Tensor> defaults = open_optional_inputs(main, std::move(optional));
    std::shared_ptr<const Graph> stored;
    if (std::optional<Graph> upgraded = upgrade(main))
      stored = std::make_shared<const Graph>(std::exchange(main, std::move(*upgraded)));
    mark_weights_read_whole(main);
    std::shared_ptr<const FileWatch> watch = check_weights(verify_weights, threads);
    check_types(main);
    check_scales(model, main);
    std::vector<Tie> ties = list(model.ties(), [](const fb::Tie* tie) {
      return Tie{tie->input(), tie->output()};
    });
    check_ties(main, ties);
    refuse_optional_states(main, ties, defaults.size());
    return {.graph = std::move(main),
            .format_version = model.format_version(),
            .producer = text(model.producer()),
            .weights_without_checksum = std::ranges::count(checksums_, std::optional<uint64_t>()),
            .ties = std::move(ties),
            .watch = std::move(watch),
            .stored_graph = std::move(stored),
            .unverified = verify_weights ? SharedBytes() : file_,
            .metadata = metadata(model),
            .optional = {std::move(defaults)}};
  }

 private:
  // Many offsets may name one long vector, so a small file could otherwise decode to gigabytes.
  void spend(int64_t items) {
    budget_ -= items;
    if (budget_ < 0) fail(kDamaged, "it repeats its parts more often than any model would");
  }

  std::string text(const flatbuffers::String* saved) {
    if (saved == nullptr) return {};
    spend(saved->size());
    return saved->str();
  }

  // Copied as bytes: the verifier promises no more than 4-byte alignment for a vector's elements.
  template <typename Saved, typename Item = std::remove_cv_t<std::remove_pointer_t<Saved>>>
  std::vector<Item> elements(const flatbuffers::Vector<Saved>* saved) {
    static_assert(FLATBUFFERS_LITTLEENDIAN && std::is_trivially_copyable_v<Item>);
    if (saved == nullptr || saved->size() == 0) return {};
    spend(saved->size());
    std::vector<Item> items(saved->size());
    std::memcpy(items.data(), saved->Data(), items.size() * sizeof(Item));
    return items;
  }

  template <typename Table, typename Decode>
  auto list(const flatbuffers::Vector<flatbuffers::Offset<Table>>* saved, Decode decode_item)
      -> std::vector<decltype(decode_item(saved->Get(0)))> {
    std::vector<decltype(decode_item(saved->Get(0)))> items;
    if (saved == nullptr) return items;
    items.reserve(saved->size());
    for (const Table* table : *saved) items.push_back(decode_item(table));
    return items;
  }

  Metadata metadata(const fb::Model& model) {
    Metadata entries;
    if (model.metadata() == nullptr) return entries;
    for (const fb::MetadataEntry* entry : *model.metadata())
      entries[text(entry->key())] = text(entry->text());
    return entries;
  }

  StorageDesc descriptor(const fb::Weight& saved) {
    const auto format = static_cast<Format>(saved.format());
    StorageDesc desc{.dtype = dtype_of(saved.dtype()),
                     .base_sizes = elements(saved.base_sizes()),
                     .base_strides = elements(saved.base_strides()),
                     .storage_sizes = elements(saved.storage_sizes()),
                     .origin_format = base_format(format),
                     .format = format,
                     .c0 = saved.c0()};
    check_rank(std::ssize(desc.base_sizes));
    if (saved.origin_format()) desc.origin_format = static_cast<Format>(*saved.origin_format());
    for (const fb::LayoutPart& part : elements(saved.layout())) {
      desc.layout.push_back({part.axis(), part.block(), part.merged()});
    }
    if (std::ssize(desc.layout) > kMaxLayoutParts)
      fail(ErrorCode::kUnsupported, "its layout has over {} parts", kMaxLayoutParts);
    return rebuild_saved(desc);
  }

  Bytes storage(const fb::Weight& saved) const {
    if (saved.data() != nullptr) return std::as_bytes(std::span(saved.data()->data(), saved.data()->size()));
    if (saved.offset() % kAlignment != 0 || saved.offset() > section_.size() ||
        saved.length() > section_.size() - saved.offset()) {
      fail(kDamaged, "its {} bytes at offset {} are misaligned or outside the file", saved.length(),
           saved.offset());
    }
    return section_.subspan(saved.offset(), saved.length());
  }

  std::shared_ptr<const StoredTensor> weight(const fb::Weight& saved) try {
    StoredTensor stored{descriptor(saved), nullptr, file_.owner};
    const Bytes bytes = storage(saved);
    if (const int64_t needed = storage_bytes(stored.desc); std::ssize(bytes) != needed) {
      fail(kDamaged, "it has {} bytes, but its descriptor needs {}", bytes.size(), needed);
    }
    // Weights that overlap would otherwise make the checksums' work quadratic.
    if ((storage_bytes_ += bytes.size()) > 8 * file_.bytes.size())
      fail(kDamaged, "it overlaps too many others");
    stored.data = bytes.data();
    if (bytes.empty() || reinterpret_cast<uintptr_t>(bytes.data()) % kAlignment != 0) {
      spend(std::ssize(bytes));
      const Tensor aligned = Tensor::copy_of(DType::kU8, {std::ssize(bytes)}, bytes);
      stored.data = aligned.data;
      stored.owner = aligned.owner;
    }
    storages_.push_back({bytes});
    checksums_.push_back(saved.checksum() ? std::optional(*saved.checksum()) : std::nullopt);
    return std::make_shared<const StoredTensor>(std::move(stored));
  } catch (const Error& error) {
    fail(error.code(), "weight {}: {}", storages_.size(), error.what());
  }

  void mark_weights_read_whole(const Graph& main) {
    constexpr int64_t kMappedTogether = 64 << 10;  // Linux maps this much around any byte that is read.
    std::unordered_set<const StoredTensor*> whole;
    for (const Node& node : main.nodes) {
      const bool is_product = node.op->reads_whole_weights();
      for (const ValueId input : node.inputs) {
        const StoredTensor* weight = input == kNoValue ? nullptr : main.values[input].constant.get();
        if (weight != nullptr && (is_product || storage_bytes(weight->desc) <= kMappedTogether))
          whole.insert(weight);
      }
    }
    for (size_t index = 0; index < weights_.size(); ++index)
      storages_[index].is_read_whole = whole.contains(weights_[index].get());
  }

  std::shared_ptr<const FileWatch> check_weights(bool verifies, int threads) const {
    // The watch compares with the file's own checksums, if it has them all and will not need them at once.
    const bool reads =
        verifies || (source_.mapping && (source_.stamp.may_miss_writes ||
                                         std::ranges::count(checksums_, std::optional<uint64_t>()) > 0));
    std::vector<uint64_t> found;
    if (reads) found = weight_checksums(storages_, threads, source_.mapping.get());
    for (size_t index = 0; index < checksums_.size(); ++index) {
      if (!reads) found.push_back(checksums_[index].value_or(0));
      if (verifies && checksums_[index].value_or(found[index]) != found[index])
        fail(kDamaged, "weight {}: it does not match its checksum; copy or convert the model again", index);
    }
    if (!source_.mapping) return nullptr;
    return std::make_shared<const FileWatch>(source_.name, source_.mapping, source_.stamp, storages_,
                                             std::move(found));
  }

  // Only nodes apply scales, so one that they do not bear out would be ignored.
  void check_scales(const fb::Model& model, const Graph& main) {
    const std::unordered_map<const StoredTensor*, Scaling> scalings = scaled_constants(main);
    for (size_t index = 0; index < weights_.size(); ++index) {
      const auto found = scalings.find(weights_[index].get());
      for (const fb::Scale* scale :
           list(model.weights()->Get(index)->scales(), [](const fb::Scale* saved) { return saved; })) {
        const Scaling scaling = found == scalings.end() ? Scaling{} : found->second;
        const std::string role = text(scale->role());
        const StoredTensor* used =
            role == "scale" ? scaling.scale : (role == "zero_point" ? scaling.zero_point : nullptr);
        if (scale->weight() >= weights_.size() || weights_[scale->weight()].get() != used ||
            elements(scale->group_sizes()) != scaling.group)
          fail(kDamaged, "weight {}: its scale tensors are not those that its nodes apply", index);
      }
    }
  }

  Value value(const fb::Value& saved) {
    if (!saved.weight()) return {text(saved.name())};
    if (*saved.weight() >= weights_.size()) fail(kDamaged, "there is no weight {}", *saved.weight());
    return {text(saved.name()), weights_[*saved.weight()]};
  }

  Port port(const fb::Port& saved) {
    Port port{text(saved.name()), saved.value(), dtype_of(saved.dtype())};
    if (saved.dims() == nullptr) return port;
    port.dims = list(saved.dims(), [&](const fb::Dim* dim) {
      if (dim->size() < -1) fail(kDamaged, "'{}' has the size {}", port.name, dim->size());
      return DeclaredDim{dim->size(), text(dim->name())};
    });
    return port;
  }

  Attribute attribute(const fb::Attribute& saved, int depth) {
    if (const auto* integer = saved.value_as_Int()) return integer->value();
    if (const auto* real = saved.value_as_Real()) return real->value();
    if (const auto* string = saved.value_as_Text()) return text(string->value());
    if (const auto* integers = saved.value_as_Ints()) return elements(integers->value());
    if (const auto* reals = saved.value_as_Reals()) return elements(reals->value());
    if (const auto* body = saved.value_as_Graph())
      return std::make_shared<const Graph>(graph(*body, depth + 1));
    fail(kDamaged, "the attribute '{}' has no value", text(saved.name()));
  }

  Attributes attributes(const fb::Node& saved, const OpDef& op, int depth) {
    Attributes result;
    if (saved.attributes() == nullptr) return result;
    for (const fb::Attribute* entry : *saved.attributes()) {
      const std::string name = text(entry->name());
      if (result.find(name) != nullptr)
        fail(kDamaged, "a {} node has the attribute '{}' twice", op.name, name);
      result.set(name, attribute(*entry, depth));
      if (op.defaults.find(name) == nullptr) break;  // complete_node() refuses it; reading on is quadratic.
    }
    return result;
  }

  Node node(const fb::Node& saved, int depth) {
    const std::string op = text(saved.op());
    Node node{find_stored_op(op), text(saved.name()), elements(saved.inputs()), elements(saved.outputs())};
    if (node.op == nullptr || saved.version() != node.op->version) {
      fail(ErrorCode::kUnsupported,
           "node '{}' needs version {} of the op {}, which this release lacks; use a newer npurt", node.name,
           saved.version(), op);
    }
    node.attributes = attributes(saved, *node.op, depth);
    complete_node(node);
    for (const auto& [name, value] : node.attributes.entries()) {
      const auto* body = std::get_if<std::shared_ptr<const Graph>>(&value);
      if (body != nullptr && *body == nullptr)
        fail(kDamaged, "{} lacks its graph '{}'", node_label(node), name);
    }
    return node;
  }

  Graph graph(const fb::Graph& saved, int depth) {
    if (depth > kMaxFileNesting) fail(kDamaged, "its subgraphs nest more than {} deep", kMaxFileNesting);
    if (saved.nodes() != nullptr) check_node_count(node_count_ += saved.nodes()->size());
    const auto decode_port = [&](const fb::Port* item) { return port(*item); };
    Graph graph{list(saved.values(), [&](const fb::Value* item) { return value(*item); }),
                list(saved.nodes(), [&](const fb::Node* item) { return node(*item, depth); }),
                list(saved.inputs(), decode_port), list(saved.outputs(), decode_port)};

    Definitions definitions(graph);
    for (const Port& input : graph.inputs) definitions.define(input.value);
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) definitions.use(input);
      }
      for (const ValueId output : node.outputs) definitions.define(output);
    }
    for (const Port& output : graph.outputs) definitions.use(output.value);
    return graph;
  }

  const Source& source_;
  const SharedBytes& file_;
  Bytes section_;
  int64_t budget_ = 0;
  int64_t node_count_ = 0;
  std::vector<std::shared_ptr<const StoredTensor>> weights_;
  std::vector<WeightStorage> storages_;
  std::vector<std::optional<uint64_t>> checksums_;
  size_t storage_bytes_ = 0;
};

SharedBytes aligned_copy(Bytes bytes) {
  const Tensor copy = Tensor::copy_of(DType::kU8, {std::ssize(bytes)}, bytes);
  return {copy.bytes(), copy.owner};
}

ModelFile decode(const Source& source, bool verify_weights, int threads) try {
  return Decoder(source).decode(verify_weights, threads);
} catch (const Error& error) {
  fail_to_load(source.name, error);
}

}  // namespace

bool is_model_file(std::span<const std::byte> bytes) {
  return bytes.size() >= kModelFileHeaderBytes && fb::ModelBufferHasIdentifier(bytes.data());
}

ModelFile read_model_file(const std::string& path, bool verify_weights, int threads) {
  const auto file = std::make_shared<const MappedFile>(path, /*is_watched=*/true);
  if (file->bytes().size() <= kMostCopiedBytes)
    return decode({aligned_copy(file->bytes()), path}, verify_weights, threads);
  return decode({{file->bytes(), file}, path, file, file->stamp()}, verify_weights, threads);
}

ModelFile read_model_file(SharedBytes file, const std::string& name, bool verify_weights, int threads) {
  if (reinterpret_cast<uintptr_t>(file.bytes.data()) % kAlignment != 0) file = aligned_copy(file.bytes);
  return decode({std::move(file), name}, verify_weights, threads);
}

void fail_to_load(const std::string& path, const Error& error) {
  const ErrorCode code = error.code() == ErrorCode::kInvalidArgument ? kDamaged : error.code();
  fail(code, "cannot load '{}': {}", path, error.what());
}

}  // namespace npurt
