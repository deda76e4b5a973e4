#include "importers/hub/task_files.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "importers/hub/folder.h"
#include "importers/json.h"

namespace npurt::hub {
namespace {

std::string file_key(const std::string& name) { return "npurt.files." + name; }

// A file that is not JSON is left for the task to refuse: the model runs without it.
std::optional<std::string> template_in(const ReadFile& read, const std::string& name) {
  const std::optional<std::string> text = read(name);
  Json settings;
  try {
    if (text) settings = parse_json(*text, name);
  } catch (const Error&) {
    return std::nullopt;
  }
  const Json* found = settings.find("chat_template");
  if (found == nullptr) return std::nullopt;
  if (found->kind == Json::Kind::kText) return found->text;
  for (const Json& named : found->items) {
    if (named.find("name") != nullptr && named.find("name")->text == "default" &&
        named.find("template") != nullptr)
      return named.find("template")->text;
  }
  return std::nullopt;
}

}  // namespace

void keep_file(const ReadFile& read, const std::string& name, Metadata& metadata) {
  if (std::optional<std::string> text = read(name)) metadata[file_key(name)] = std::move(*text);
}

void keep_task_files(const ReadFile& read, Metadata& metadata) {
  for (const char* name :
       {"chat_template.jinja", "config.json", "genai_config.json", "generation_config.json",
        "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"})
    keep_file(read, name, metadata);
  const std::string key = file_key("chat_template.jinja");
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (metadata.contains(key)) return;
    if (std::optional<std::string> text = template_in(read, name)) metadata[key] = std::move(*text);
  }
}

void keep_files_beside(const std::string& path, const Graph& graph, const ImportOptions& options,
                       Metadata& metadata) {
  const auto is_cache = [](const Port& input) { return input.name.starts_with("past_key_values."); };
  if (std::ranges::count(graph.inputs, "input_ids", &Port::name) == 0 ||
      std::ranges::none_of(graph.inputs, is_cache))
    return;
  std::error_code absent;
  std::filesystem::path place = std::filesystem::absolute(path, absent).lexically_normal().parent_path();
  const auto has_tokenizer = [&] { return std::filesystem::exists(place / "tokenizer.json", absent); };
  if (!has_tokenizer() && place.filename() == "onnx") place = place.parent_path();
  if (!has_tokenizer()) return;
  const Folder folder(place, options.on_data_file);
  keep_task_files([&](const std::string& name) { return folder.read_text(name); }, metadata);
}

}  // namespace npurt::hub
