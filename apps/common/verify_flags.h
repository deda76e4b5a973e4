// --verify and --no-verify.
#pragma once

#include <string>

#include "apps/common/command_line.h"
#include "runtime/load.h"

namespace npurt {

struct VerifyFlags {
  void add_to(CommandLine& command, const std::string& insisting) {
    command.flag("--verify", insists, insisting);
    command.flag("--no-verify", skips, "Do not check the weights' checksums while loading");
    command.forbid_together("--verify", "--no-verify");
  }

  OpenedModel open(const std::string& path, OpenOptions options = {}) const {
    if (insists && !holds_model_file(path))
      fail(ErrorCode::kInvalidArgument, "'{}' is not a .fb file, so it has no checksums to verify", path);
    options.verify = !skips;
    return open_model(ModelSource::of_file(path), options);
  }

  bool insists = false;
  bool skips = false;
};

}  // namespace npurt
