// A model's tensors, by transformers' names and still in their files, and the small files that go with them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/shared_bytes.h"
#include "graph/compose/stored_weights.h"

namespace npurt::hub {

// Row-major, so a linear layer's is [outputs, inputs].
struct Weight {
  // A vector is one row, and the last axis of a higher rank makes the rows.
  compose::StoredRows rows() const;

  std::string name;  // In its file.
  Shape shape;
  SharedBytes data;
  int64_t gguf_type = -1;  // GGUF's number for its type, in any file.
  std::string other_type;  // As its file names it, where npurt cannot read it.
  bool is_used = false;
};

class Checkpoint {
 public:
  // Refuses a name that is taken, and bytes that are: with those, a small file could be a model of any size.
  void add(Weight weight);

  bool has(const std::string& name) const { return weights_.contains(name_in_file(name)); }
  // Refuses one that is missing, has another shape, or has a type that npurt cannot read. A size of -1 is
  // any.
  const Weight& get(const std::string& name, const Shape& shape);
  // Refuses the first tensor with that prefix that get() was never asked for: the architecture would
  // silently do without it.
  void refuse_unused(std::string_view prefix) const;
  bool has_blocks() const;
  // Of all tensors, and of those that get() has given.
  int64_t bytes() const { return bytes_; }
  int64_t used_bytes() const { return used_bytes_; }

  // The text of a file, by its path within the model's folder. Empty where there is none. A path that leaves
  // the folder is refused.
  std::function<std::optional<std::string>(const std::string& path)> read_file;
  // The safetensors in a folder within the model's. It is empty for a GGUF file.
  std::function<Checkpoint(const std::string& path)> open_subfolder;
  // Messages give that name too.
  std::function<std::string(const std::string&)> name_in_file = [](const std::string& name) { return name; };
  // llama.cpp's converter changes some tensors; the architectures say which.
  bool is_gguf = false;

 private:
  std::map<std::string, Weight> weights_;
  std::map<const std::byte*, const std::byte*> ends_;  // Of their bytes, by the starts.
  int64_t bytes_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace npurt::hub
