// The small files of a Hugging Face folder that a task needs: from a model's metadata, or from a folder.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "npurt.h"
#include "tasks/text/json.h"

namespace npurt::tasks {

// The folder in which a model that holds no tokenizer has its files. `path` is the model's, or that folder.
std::string folder_beside(const std::string& path);

// A whole file, without a byte order mark.
std::string read_text_file(const std::string& path);

// It borrows the model, so a task reads what it needs as it is made.
class Assets {
 public:
  // The files come from `folder` only if the model holds no tokenizer. It may be null.
  Assets(const npurt_model* model, const char* folder);

  // An entry of the model's own metadata, such as "npurt.task".
  std::optional<std::string> metadata(const std::string& key) const;
  // Refuses a model that says it is for another task: "generate", "embed" or "transcribe".
  void check_task(std::string_view task) const;

  // `name` is the file's within the folder, such as "tokenizer.json".
  std::optional<std::string> find(const std::string& name) const;
  // Where it is missing, the error tells where it was looked for.
  std::string read(const std::string& name) const;
  // The root of one that is missing is null.
  text::JsonDocument json(const std::string& name) const;

 private:
  const npurt_model* model_;
  std::optional<std::string> folder_;
};

}  // namespace npurt::tasks
