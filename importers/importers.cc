#include "importers/importers.h"

#include <algorithm>

#include "base/error.h"
#include "importers/onnx/import.h"
#include "importers/tflite/import.h"

namespace npurt {
namespace {

constexpr Importer kImporters[] = {
    {.format = "TFLite", .has_signature = is_tflite, .import = import_tflite},
    // ONNX has no signature, so it comes last and is given whatever is left.
    {.format = "ONNX",
     .has_signature = [](std::span<const std::byte> /*contents*/) { return true; },
     .import =
         [](const ModelSource& source, const ImportOptions& options) {
           if (!options.signature.empty())
             fail(ErrorCode::kInvalidArgument, "'{}' has no signatures, as only a TFLite file has them",
                  source.name);
           return ImportedModel{source.is_file ? import_onnx(source.name, options)
                                               : import_onnx(source.contents, source.name, options)};
         }},
};

}  // namespace

ModelSource ModelSource::of_file(const std::string& path) { return {path, SharedBytes::of_file(path), true}; }

const Importer& importer_for(const ModelSource& source) {
  return *std::ranges::find_if(kImporters,
                               [&](const Importer& row) { return row.has_signature(source.contents.bytes); });
}

}  // namespace npurt
