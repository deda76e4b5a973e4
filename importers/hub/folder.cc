#include "importers/hub/folder.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "importers/hub/safetensors.h"
#include "importers/json.h"

namespace npurt::hub {
namespace {

constexpr size_t kMaxTextBytes = size_t{128} << 20;
constexpr size_t kMaxShards = 4096;
constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

// A broken link counts, so that opening it tells what is wrong.
bool is_listed(const std::string& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

bool leaves_folder(const std::string& name) {
  return name.empty() || name.starts_with('/') || name.find('\0') != name.npos ||
         ('/' + name + '/').find("/../") != name.npos;
}

std::string_view as_text(const SharedBytes& file) {
  return {reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()};
}

std::set<std::string> shard_names(const std::string& index_text, const std::string& index_name) {
  const Json index = parse_json(index_text, index_name);
  const Json* map = index.find("weight_map");
  if (map == nullptr || map->keys.empty()) fail(ErrorCode::kInvalidModel, "{} has no weight_map", index_name);
  std::set<std::string> names;
  for (const Json& shard : map->items) {
    if (leaves_folder(shard.text)) {
      fail(ErrorCode::kInvalidModel, "{} names the shard {}, which is not a path within the model's folder",
           index_name, json_text(shard));
    }
    names.insert(shard.text);
  }
  if (names.size() > kMaxShards)
    fail(ErrorCode::kUnsupported, "{} names more than {} shards", index_name, kMaxShards);
  return names;
}

}  // namespace

bool is_model_folder(const std::string& path) {
  return !path.empty() && is_listed(path + "/config.json") &&
         (is_listed(path + '/' + kSingleFile) || is_listed(path + '/' + kShardIndex));
}

std::optional<SharedBytes> Folder::map_file(const std::string& name) const {
  if (leaves_folder(name))
    fail(ErrorCode::kInvalidModel, "{} is not a path within the model's folder", json_string(name));
  const std::string path = path_ + '/' + name;
  if (!is_listed(path)) return std::nullopt;
  if (on_file_) on_file_(path);
  SharedBytes file = SharedBytes::of_file(path);
  if (as_text(file).starts_with("version https://git-lfs"))
    fail(ErrorCode::kInvalidModel, "{} is a Git LFS pointer; fetch the file with 'git lfs pull'", name);
  return file;
}

std::optional<std::string> Folder::read_text(const std::string& name) const {
  const std::optional<SharedBytes> file = map_file(name);
  if (!file) return std::nullopt;
  if (file->bytes.size() > kMaxTextBytes)
    fail(ErrorCode::kUnsupported, "{} is larger than {} MiB", name, kMaxTextBytes >> 20);
  return std::string(as_text(*file));
}

Checkpoint Folder::read_checkpoint(const std::string& subfolder) const {
  const std::string prefix = subfolder.empty() ? "" : subfolder + '/';
  if (is_listed(path_ + '/' + prefix + "adapter_config.json")) {
    fail(ErrorCode::kUnsupported,
         "it holds a PEFT adapter; merge that into the weights with merge_and_unload(), and save the result");
  }
  Checkpoint checkpoint;
  checkpoint.read_file = [folder = *this](const std::string& name) { return folder.read_text(name); };
  checkpoint.open_subfolder = [folder = *this](const std::string& name) {
    return folder.read_checkpoint(name);
  };
  if (const std::optional<SharedBytes> file = map_file(prefix + kSingleFile)) {
    read_safetensors(*file, prefix + kSingleFile, checkpoint);
    return checkpoint;
  }
  const std::string index_name = prefix + kShardIndex;
  const std::optional<std::string> index = read_text(index_name);
  if (!index)
    fail(ErrorCode::kIo, "it has no {}{}; npurt reads weights only from safetensors", prefix, kSingleFile);
  for (const std::string& shard : shard_names(*index, index_name)) {
    const std::optional<SharedBytes> file = map_file(prefix + shard);
    if (!file) fail(ErrorCode::kIo, "the shard {}{}, which {} names, is missing", prefix, shard, index_name);
    read_safetensors(*file, prefix + shard, checkpoint);
  }
  return checkpoint;
}

}  // namespace npurt::hub
