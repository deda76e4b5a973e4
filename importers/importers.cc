#include "importers/importers.h"

#include <algorithm>

#include "base/error.h"
#include "importers/exported_programs.h"
#include "importers/foreign_files.h"
#include "importers/hub/folder.h"
#include "importers/hub/import.h"
#include "importers/onnx/import.h"
#include "importers/tflite/import.h"

namespace npurt {
namespace {

decltype(Importer::import) program_importer = nullptr;

void refuse_signature(const ModelSource& source, const ImportOptions& options) {
  if (!options.signature.empty())
    fail(ErrorCode::kInvalidArgument, "'{}' has no signatures, as only a TFLite file has them", source.name);
}

ImportedModel import_program_source(const ModelSource& source, const ImportOptions& options) {
  refuse_signature(source, options);
  return program_importer(source, options);
}

// ONNX's importer is also given whatever is left, and tells what is wrong with it.
ImportedModel import_onnx_source(const ModelSource& source, const ImportOptions& options) {
  if (!is_onnx(source.contents.bytes)) refuse_foreign_file(source.contents.bytes, source.name);
  refuse_signature(source, options);
  return source.is_file ? import_onnx(source.name, options)
                        : import_onnx(source.contents, source.name, options);
}

template <ImportedModel (*import)(const ModelSource&, const ImportOptions&)>
ImportedModel without_signature(const ModelSource& source, const ImportOptions& options) {
  refuse_signature(source, options);
  return import(source, options);
}

constexpr Importer kFolderImporter{
    .format = "Hugging Face", .import = without_signature<import_hub_folder>, .is_checkpoint = true};

constexpr Importer kImporters[] = {
    {.format = "ONNX", .has_signature = is_onnx, .import = import_onnx_source},
    {.format = "TFLite", .has_signature = is_tflite, .import = import_tflite},
    {.format = "GGUF",
     .has_signature = is_gguf,
     .import = without_signature<import_gguf>,
     .is_checkpoint = true},
    {.format = "PyTorch",
     .has_signature =
         [](std::span<const std::byte> contents) {
           return program_importer != nullptr && is_exported_program(contents);
         },
     .import = import_program_source},
};

}  // namespace

ModelSource ModelSource::of_file(const std::string& path) {
  if (hub::is_model_folder(path)) return {.name = path, .is_file = true, .is_folder = true};
  refuse_foreign_path(path);
  return {path, SharedBytes::of_file(path), true};
}

void set_program_importer(decltype(Importer::import) import) { program_importer = import; }

const Importer& importer_for(const ModelSource& source) {
  if (source.is_folder) return kFolderImporter;
  const Importer* found = std::ranges::find_if(
      kImporters, [&](const Importer& row) { return row.has_signature(source.contents.bytes); });
  return found != std::end(kImporters) ? *found : kImporters[0];
}

}  // namespace npurt
