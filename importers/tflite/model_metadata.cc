#include "importers/tflite/model_metadata.h"

#include <algorithm>

#include "importers/text_file.h"
#include "importers/zip_archive.h"

namespace npurt::tflite {
namespace {

// For all outputs together. ImageNet-21k's take a tenth of it.
constexpr size_t kMostLabelBytes = size_t{4} << 20;
// Types of an associated file.
constexpr int kAxisLabels = 2;
constexpr int kValueLabels = 3;

// Empty where there is none. It is a copy, as a buffer need not be aligned.
std::vector<std::byte> metadata_buffer(ModelReader& reader) {
  for (int64_t index = 0; index < count_of(reader.model().metadata()); ++index) {
    const fb::NamedBuffer& entry = *reader.model().metadata()->Get(index);
    if (reader.text(entry.name()) != "TFLITE_METADATA") continue;
    const std::span<const std::byte> bytes = reader.buffer(entry.buffer());
    return {bytes.begin(), bytes.end()};
  }
  return {};
}

const fb::ModelMetadata& verified_metadata(std::span<const std::byte> bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()),
                                 std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  if (!verifier.VerifyBuffer<fb::ModelMetadata>("M001"))
    fail(ErrorCode::kInvalidModel, "TFLITE_METADATA is damaged");
  return *flatbuffers::GetRoot<fb::ModelMetadata>(bytes.data());
}

// The first, where there is one for each language. Null where there is none.
const fb::AssociatedFile* label_file(const fb::TensorMetadata& tensor) {
  for (int64_t index = 0; index < count_of(tensor.files()); ++index) {
    const fb::AssociatedFile* file = tensor.files()->Get(index);
    if (file->type() == kAxisLabels || file->type() == kValueLabels) return file;
  }
  return nullptr;
}

// A blank line among them is a class without a name. One bad byte does not cost all the labels.
std::string lines_as_labels(std::string_view bytes) {
  const DecodedText decoded = decode_text(bytes);
  std::vector<std::string_view> lines =
      trimmed_lines(decoded.is_whole ? decoded.text : without_byte_order_mark(bytes));
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return labels_json(lines);
}

void add_labels(ModelReader& reader, const fb::SubgraphMetadata& subgraph, std::span<const Port> outputs,
                Metadata& metadata) {
  std::map<std::string, const fb::AssociatedFile*> files;  // By output.
  std::set<std::string> names;
  for (int64_t index = 0; index < std::min(count_of(subgraph.outputs()), std::ssize(outputs)); ++index) {
    const fb::AssociatedFile* file = label_file(*subgraph.outputs()->Get(index));
    if (file != nullptr && files.emplace(outputs[index].name, file).second)
      names.insert(reader.text(file->name()));
  }
  if (names.empty()) return;
  const std::map<std::string, std::string> contents = unzip_files(reader.file(), names, kMostLabelBytes);
  size_t bytes = 0;
  for (const auto& [output, file] : files) {
    const std::string name = reader.text(file->name());
    if (!contents.contains(name)) fail(ErrorCode::kInvalidModel, "the model's zip archive lacks '{}'", name);
    if ((bytes += contents.at(name).size()) > kMostLabelBytes)
      fail(ErrorCode::kUnsupported, "the labels take over {} bytes", kMostLabelBytes);
    metadata[labels_key(output)] = lines_as_labels(contents.at(name));
    if (file->type() == kValueLabels) metadata[form_key(output)] = kLabelForm;
  }
}

}  // namespace

Metadata read_metadata(ModelReader& reader, int64_t subgraph, std::span<const Port> outputs) {
  Metadata metadata;
  try {
    const std::vector<std::byte> buffer = metadata_buffer(reader);
    if (buffer.empty()) return metadata;
    const fb::ModelMetadata& model = verified_metadata(buffer);
    const auto add = [&](const char* field, const flatbuffers::String* text) {
      if (text != nullptr && text->size() > 0) metadata[std::string("npurt.tflite.") + field] = text->str();
    };
    add("name", model.name());
    add("description", model.description());
    add("version", model.version());
    add("author", model.author());
    add("license", model.license());
    if (subgraph < count_of(model.subgraphs()))
      add_labels(reader, *model.subgraphs()->Get(subgraph), outputs, metadata);
  } catch (const Error& error) {
    metadata["npurt.tflite.unread"] = error.what();
  }
  return metadata;
}

}  // namespace npurt::tflite
