// JSON, read into a plain tree and written back. The library behind it is compiled in json.cc alone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace npurt {

struct Json {
  enum class Kind { kNull, kBool, kInteger, kReal, kText, kList, kObject };

  static Json of_bool(bool truth) { return {.kind = Kind::kBool, .integer = truth}; }
  static Json of_integer(int64_t number);
  static Json of_real(double number) { return {.kind = Kind::kReal, .real = number}; }
  static Json of_text(std::string_view text) { return {.kind = Kind::kText, .text = std::string(text)}; }

  bool is_number() const { return kind == Kind::kInteger || kind == Kind::kReal; }
  // Null unless this is an object with that key. The last of several counts.
  const Json* find(std::string_view key) const;
  // Both make this a list or an object, if it is null.
  void append(Json item);
  void set(std::string_view key, Json item);

  Kind kind = Kind::kNull;
  int64_t integer = 0;  // Of a bool too.
  double real = 0;      // Of an integer too.
  std::string text;
  std::vector<Json> items;        // Of a list or an object.
  std::vector<std::string> keys;  // One for each of an object's items.
};

inline constexpr int kMaxJsonDepth = 32;
inline constexpr int64_t kMaxJsonValues = 1 << 20;

// It may start with a byte order mark. Errors call it `name`.
Json parse_json(std::string_view text, std::string_view name);

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json);
std::string json_string(std::string_view text);

}  // namespace npurt
