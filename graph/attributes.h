// A node's named settings. The kinds are generic, so a new op needs no new one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace npurt {

struct Graph;

// In libstdc++ 12, the copy constructor of such a variant crashes where an allocation fails: it destroys a
// value that it never made. Assignment is sound, so a copy goes through that.
struct Attribute : std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                                std::shared_ptr<const Graph>> {
  using variant::variant;
  Attribute() = default;
  Attribute(const Attribute& other) : variant() { *this = other; }
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
  ~Attribute() = default;
};

class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(std::string_view name, Attribute value);
  const Attribute* find(std::string_view name) const;

  // A node holds every attribute of its op, defaults included, so these do not miss.
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const std::vector<int64_t>& integers(std::string_view name) const;
  const std::vector<double>& reals(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  // Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }
  bool operator==(const Attributes&) const = default;

 private:
  template <typename T>
  const T& get(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace npurt
