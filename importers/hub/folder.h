// A model's folder, as the Hugging Face hub and save_pretrained() lay it out. Its files may be symbolic
// links, as in the hub's cache, but no name that is read from a file may lead out of it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "importers/hub/checkpoint.h"

namespace npurt::hub {

// Whether it has a config.json, and safetensors or their index.
bool is_model_folder(const std::string& path);

class Folder {
 public:
  // `on_file` may be empty. It is given the path of each file that is read.
  Folder(std::string path, std::function<void(const std::string&)> on_file)
      : path_(std::move(path)), on_file_(std::move(on_file)) {}

  // Empty where there is no such file.
  std::optional<std::string> read_text(const std::string& name) const;
  // From model.safetensors, or else from the shards that its index names. `subfolder` may be empty.
  Checkpoint read_checkpoint(const std::string& subfolder) const;

 private:
  std::optional<SharedBytes> map_file(const std::string& name) const;

  std::string path_;
  std::function<void(const std::string&)> on_file_;
};

}  // namespace npurt::hub
