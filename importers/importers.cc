#include "importers/importers.h"

#include <algorithm>

#include "importers/onnx/import.h"

namespace npurt {
namespace {

constexpr Importer kImporters[] = {
    // ONNX has no signature, so it comes last and is given whatever is left.
    {.format = "ONNX",
     .has_signature = [](std::span<const std::byte> /*contents*/) { return true; },
     .import =
         [](const ModelSource& source, const ImportOptions& options) {
           return source.is_file ? import_onnx(source.name, options)
                                 : import_onnx(source.contents, source.name, options);
         }},
};

}  // namespace

const Importer& importer_for(const ModelSource& source) {
  return *std::ranges::find_if(kImporters,
                               [&](const Importer& row) { return row.has_signature(source.contents.bytes); });
}

}  // namespace npurt
