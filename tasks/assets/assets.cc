#include "tasks/assets/assets.h"

#include <filesystem>

#include "base/error.h"
#include "base/os/mapped_file.h"
#include "npurt.hpp"

namespace npurt::tasks {
namespace {

namespace fs = std::filesystem;

constexpr char kFilePrefix[] = "npurt.files.";

bool is_there(const fs::path& path) {
  std::error_code problem;
  // A link that leads nowhere counts, so that reading it reports the damage.
  return fs::exists(fs::symlink_status(path, problem));
}

}  // namespace

std::string folder_beside(const std::string& path) {
  std::error_code problem;
  // Links stay as they are: in the hub's cache they lead out of the folder.
  fs::path folder = fs::is_directory(path, problem) ? fs::path(path) : fs::absolute(path).parent_path();
  // The hub's repositories keep their ONNX files in a folder of that name.
  if (folder.filename() == "onnx" && !is_there(folder / "tokenizer.json")) folder = folder.parent_path();
  return folder.string();
}

std::string read_text_file(const std::string& path) {
  const MappedFile file(path);
  std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return std::string(text);
}

Assets::Assets(const npurt_model* model, const char* folder) : model_(model) {
  npurt_metadata entry = NPURT_METADATA_INIT;
  npu::check(npurt_model_find_metadata(model, "npurt.files.tokenizer.json", &entry));
  if (entry.text == nullptr && folder != nullptr) folder_ = folder;
}

std::optional<std::string> Assets::metadata(const std::string& key) const {
  npurt_metadata entry = NPURT_METADATA_INIT;
  npu::check(npurt_model_find_metadata(model_, key.c_str(), &entry));
  if (entry.text == nullptr) return std::nullopt;
  return std::string(entry.text, entry.text_size);
}

void Assets::check_task(std::string_view task) const {
  if (const auto own = metadata("npurt.task"); own && *own != task)
    fail(kInvalid, "the model is for the task '{0}', not '{1}'; use npu-{0} or its API", *own, task);
}

std::optional<std::string> Assets::find(const std::string& name) const {
  if (folder_ && is_there(fs::path(*folder_) / name)) return read_text_file(fs::path(*folder_) / name);
  return metadata(kFilePrefix + name);
}

std::string Assets::read(const std::string& name) const {
  if (std::optional<std::string> found = find(name)) return std::move(*found);
  if (!folder_)
    fail(kInvalid, "the model has no {}; add that to its folder, and convert it again if it is a .fb file",
         name);
  fail(kInvalid, "the model holds no {}, and there is none in '{}'; copy the model's own there", name,
       *folder_);
}

text::JsonDocument Assets::json(const std::string& name) const { return {find(name).value_or("null"), name}; }

}  // namespace npurt::tasks
