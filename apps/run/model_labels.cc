#include "apps/run/model_labels.h"

#include <nlohmann/json.hpp>

namespace npurt {
namespace {

// Python's repr() of a dict of texts. Its keys are bare numbers, it quotes in two ways, and it has \x and \'.
std::string python_dict_as_json(std::string_view text) {
  std::string json;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote == 0 && letter >= '0' && letter <= '9') {
      const std::string_view number = text.substr(at, text.find_first_not_of("0123456789", at) - at);
      json += '"' + std::string(number) + '"';
      at += number.size() - 1;
    } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
      json += '"';
    } else if (quote != 0 && letter == '\\' && at + 1 < text.size()) {
      const char escaped = text[++at];
      json += escaped == '\'' ? "'" : (escaped == 'x' ? "\\u00" : std::string{'\\', escaped});
    } else {
      json += letter == '"' ? "\\\"" : std::string(1, letter);
    }
  }
  return json;
}

// From a list, or from an object whose keys count from 0.
std::vector<std::string> labels_of(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::vector<std::string> labels;
  for (size_t index = 0; json.is_structured() && index < json.size(); ++index) {
    if (json.is_object() && !json.contains(std::to_string(index))) return {};
    const nlohmann::json& label = json.is_object() ? json.at(std::to_string(index)) : json.at(index);
    if (!label.is_string() && !label.is_number_integer()) return {};
    labels.push_back(label.is_string() ? label.get<std::string>() : label.dump());
  }
  return labels;
}

bool has_label_form(const Metadata& metadata, const std::string& output) {
  const auto form = metadata.find(form_key(output));
  return form != metadata.end() && form->second == kLabelForm;
}

}  // namespace

std::vector<std::string> labels_in(const Metadata& metadata, const std::string& output) {
  if (has_label_form(metadata, output)) return {};  // They name its elements, and not its positions.
  if (const auto own = metadata.find(labels_key(output)); own != metadata.end())
    return labels_of(own->second);
  const auto names = metadata.find("names");
  return names == metadata.end() ? std::vector<std::string>() : labels_of(python_dict_as_json(names->second));
}

std::vector<std::string> element_labels(const Metadata& metadata, const std::string& output) {
  const auto own = metadata.find(labels_key(output));
  if (own == metadata.end() || !has_label_form(metadata, output)) return {};
  return labels_of(own->second);
}

}  // namespace npurt
