// Opens either kind of model file.
#pragma once

#include <string>

#include "apps/common/command_line.h"
#include "runtime/file/model_file.h"
#include "runtime/load.h"

namespace npurt {

// --verify and --no-verify.
struct VerifyFlags {
  void add_to(CommandLine& command, const std::string& insisting) {
    command.flag("--verify", insists, insisting);
    command.flag("--no-verify", skips, "Do not check the weights' checksums while loading");
    command.forbid_together("--verify", "--no-verify");
  }

  bool insists = false;
  bool skips = false;
};

// An ONNX file is converted in memory, with `options`, and has the format version 0.
inline ModelFile open_model(const std::string& path, const VerifyFlags& verify, int threads = 0,
                            const ConvertOptions& options = {}) {
  if (holds_model_file(path)) return read_model_file(path, !verify.skips, threads);
  if (verify.insists)
    fail(ErrorCode::kInvalidArgument, "'{}' is not a .fb file, so it has no checksums to verify", path);
  return {load_onnx(path, options)};
}

}  // namespace npurt
