// A parsed JSON document in sixteen bytes a value, which keeps the order of keys. A large tokenizer.json has
// millions of values, and as nlohmann::json they would take several times the time and memory.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace npurt::text {

class JsonDocument;

// A value in a document, which must outlive it. Asking for another kind than it is fails, and names its key.
class Json {
 public:
  enum class Kind : uint8_t { kNull, kBool, kInteger, kFloat, kString, kArray, kObject };

  Kind kind() const;
  bool is_null() const { return kind() == Kind::kNull; }
  bool is_string() const { return kind() == Kind::kString; }
  bool is_array() const { return kind() == Kind::kArray; }
  bool is_object() const { return kind() == Kind::kObject; }
  // Its key, or for an element its array's.
  std::string_view key() const { return key_; }

  bool boolean() const;
  int64_t integer() const;
  size_t count() const;  // An integer that is not negative.
  double number() const;
  std::string_view string() const;
  bool boolean_or(bool otherwise) const { return is_null() ? otherwise : boolean(); }
  std::string_view string_or(std::string_view otherwise) const { return is_null() ? otherwise : string(); }

  // Null where the key is missing, or this is null. It takes a step for each member.
  Json operator[](std::string_view key) const;
  // Fails as unsupported where this object has another key, unless its value is null.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  class Iterator;
  struct Range;
  // Null has none of either.
  Range elements() const;
  Range members() const;

 private:
  friend class JsonDocument;
  Json(const JsonDocument* document, size_t at, std::string_view key)
      : document_(document), at_(at), key_(key) {}
  void expect(Kind kind) const;
  Range children(Kind kind) const;

  const JsonDocument* document_;
  size_t at_;
  std::string_view key_;
};

class Json::Iterator {
 public:
  Json operator*() const;
  Iterator& operator++();
  bool operator==(const Iterator& other) const { return position_.at_ == other.position_.at_; }

 private:
  friend class Json;
  Iterator(Json position, bool keyed) : position_(position), keyed_(keyed) {}
  Json position_;
  bool keyed_;
};

struct Json::Range {
  Iterator first, last;
  size_t size;
  Iterator begin() const { return first; }
  Iterator end() const { return last; }
};

class JsonDocument {
 public:
  static constexpr size_t kMaxDepth = 64;

  // Its errors have this name and code. It skips a byte order mark.
  JsonDocument(std::string_view text, std::string name, ErrorCode code = ErrorCode::kInvalidModel);
  Json root() const { return {this, 1, "the document"}; }

 private:
  friend class Json;
  struct Builder;
  struct Node {
    Json::Kind kind = Json::Kind::kNull;
    uint32_t size = 0;  // A string's bytes, or a container's children.
    // A number's bits, a string's offset in strings_, or the index after a container's last descendant.
    uint64_t bits = 0;
  };

  std::string name_;
  ErrorCode code_;
  // In the order of the text, each key before its value. The first is the null that stands for a missing key.
  std::vector<Node> nodes_;
  std::string strings_;
};

}  // namespace npurt::text
