// Reads the container of a GGUF file, version 2 or 3: its key-values and its list of tensors.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "importers/hub/checkpoint.h"
#include "importers/json.h"

namespace npurt::hub {

class GgufFile {
 public:
  // Errors call it `name`.
  GgufFile(SharedBytes file, std::string name);

  // All key-values as one object. A list of over kMaxListed items, as a vocabulary is, stands there as a text
  // that says so.
  static constexpr uint64_t kMaxListed = 1024;
  const Json& settings() const { return settings_; }
  // The items of a list of any length; none where the key is absent. The texts lie in the file.
  std::vector<std::string_view> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;

  // They stay in the file.
  void add_tensors(Checkpoint& checkpoint) const;

 private:
  class Cursor;
  struct List {
    uint32_t type;
    uint64_t count;
    size_t offset;
  };

  Json read_list(Cursor& cursor, const std::string& key, int64_t& values_left);

  SharedBytes file_;
  std::string name_;
  Json settings_{.kind = Json::Kind::kObject};
  std::map<std::string, List> lists_;
  uint64_t tensor_count_ = 0;
  size_t tensors_offset_ = 0;
};

}  // namespace npurt::hub
