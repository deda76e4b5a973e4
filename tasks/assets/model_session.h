// A session whose ports are reached by name, on a model that the caller need not keep.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "npurt.hpp"

namespace npurt::tasks {

class ModelSession {
 public:
  // `options` may be null.
  ModelSession(const npurt_model* model, const npurt_options* options);

  npurt_session* get() const { return session_.get(); }
  bool has_input(std::string_view name) const { return inputs_.contains(name); }
  // Both refuse a port whose last size is open.
  size_t last_size_of_input(std::string_view name) const;
  size_t last_size_of_output(std::string_view name) const;

  // The elements stay the caller's, through the run.
  void set_input(std::string_view name, const std::vector<int64_t>& sizes, std::span<const int64_t> elements);
  void set_input(std::string_view name, const std::vector<int64_t>& sizes, std::span<const float> elements);
  void run() { npu::check(npurt_session_run(get())); }
  // An output of the last run, which must be so many float32 numbers.
  std::span<const float> floats(std::string_view name, size_t count) const;

 private:
  struct Port {
    size_t index;
    int64_t last_size;
  };
  using Ports = std::map<std::string, Port, std::less<>>;

  static Port find(const Ports& ports, std::string_view name);
  static size_t last_size(const Ports& ports, std::string_view name);
  void set(std::string_view name, const npurt_tensor& tensor);

  npu::detail::Owned<npurt_session> session_;
  Ports inputs_;
  Ports outputs_;
};

}  // namespace npurt::tasks
