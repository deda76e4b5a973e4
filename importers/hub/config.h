// The settings in a model's config.json, or in another JSON object of its folder. It notes which have been
// read, so that one which npurt does not implement is refused by name.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "importers/json.h"

namespace npurt::hub {

// A setting that is null counts as absent. One that is absent and has no fallback is an error, as is one of
// the wrong kind. Copies and sections share what has been read.
class Config {
 public:
  static constexpr int64_t kMaxSize = 1 << 24;

  // Errors call it `file`.
  Config(Json object, std::string file);

  const Json& json() const { return *object_; }
  bool has(std::string_view key) const;
  // Whether the key is there and null, which for some settings differs from its absence.
  bool is_null(std::string_view key) const;

  // From 1 to kMaxSize.
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // These three are empty where the setting is absent.
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  Config section(std::string_view key) const;

  // For settings that change no result. The keys have spaces between them, and each may have a * at its
  // start, its end or both.
  void ignore(std::string_view keys) const;
  // "config.json: KEY = VALUE is not supported", and then "; `remark`".
  [[noreturn]] void refuse(std::string_view key, std::string_view remark = {}) const;
  // "config.json: KEY = VALUE must be `demand`", for a model that contradicts itself.
  [[noreturn]] void reject(std::string_view key, std::string_view demand) const;
  // Refuses the first setting that is neither read, ignored, null nor false, in the sections that were read
  // too. Those that only training, generation or bookkeeping use are ignored in any model.
  void refuse_unread() const;

 private:
  struct Shared {
    Json root;
    std::string file;
    std::set<const Json*> read;
    std::set<const Json*> sections;
  };

  // Null where it is absent, unless it is required.
  const Json* take(std::string_view key, bool is_required) const;
  std::string setting_text(std::string_view key) const;

  std::shared_ptr<Shared> shared_;
  const Json* object_;
  std::string prefix_;  // Of a section: "rope_scaling."
};

}  // namespace npurt::hub
