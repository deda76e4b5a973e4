// The C API's functions on options.
#include <algorithm>
#include <charconv>
#include <limits>
#include <string_view>
#include <utility>

#include "backends/make_backend.h"
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/handles.h"

namespace npurt {
namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view value, std::string_view allowed) {
  fail(ErrorCode::kInvalidArgument, "the option '{}' cannot be '{}'; it takes {}", key, value, allowed);
}

bool parse_switch(std::string_view key, std::string_view value) {
  if (value != "true" && value != "false") refuse(key, value, "'true' or 'false'");
  return value == "true";
}

template <typename Count = int>
Count parse_count(std::string_view key, std::string_view value) {
  Count count = 0;
  const char* end = value.data() + value.size();
  const auto [stop, problem] = std::from_chars(value.data(), end, count);
  if (problem != std::errc() || stop != end || std::cmp_less(count, 0))
    refuse(key, value, fmt::format("a whole number from 0 to {}", std::numeric_limits<Count>::max()));
  return count;
}

std::vector<std::string> parse_names(std::string_view value) {
  std::vector<std::string> names;
  for (size_t start = 0, end = 0; start < value.size(); start = end + 1) {
    end = std::min(value.find(',', start), value.size());
    names.emplace_back(value.substr(start, end - start));
  }
  return names;
}

void set(npurt_options& options, std::string_view key, std::string_view value) {
  if (key == "device") {
    if (!is_device_name(value))
      refuse(key, value, "'cpu', 'cuda' or 'reference', or a GPU's number as in 'cuda:1'");
    options.device = value;
  } else if (key == "precision") {
    if (!precision_from_name(value)) refuse(key, value, "'f32', 'tf32', 'f16' or 'bf16'");
    options.precision = precision_from_name(value);
  } else if (key == "fusion") {
    options.fusion = parse_switch(key, value);
  } else if (key == "strict") {
    options.strict = parse_switch(key, value);
  } else if (key == "verify") {
    options.verify = parse_switch(key, value);
  } else if (key == "threads") {
    options.threads = parse_count(key, value);
  } else if (key == "state") {
    options.state = value;
  } else if (key == "feed") {
    options.fed = parse_names(value);
  } else if (key == "cache_type") {
    if (!value.empty() && value != "f32" && value != "f16" && value != "int8")
      refuse(key, value, "'f32', 'f16' or 'int8'");
    options.cache_type = value;
  } else if (key == "cache_capacity") {
    options.cache_capacity = parse_count(key, value);
  } else if (key == "memory_limit") {
    options.memory_limit = parse_count<int64_t>(key, value);
  } else if (key == "seed") {
    options.seed = parse_count<uint64_t>(key, value);
  } else {
    fail(ErrorCode::kInvalidArgument,
         "there is no option '{}'; the options are device, precision, fusion, strict, verify, state, feed, "
         "cache_type, threads, cache_capacity, memory_limit and seed",
         key);
  }
}

}  // namespace
}  // namespace npurt

using namespace npurt;

npurt_status* npurt_options_create(npurt_options** options) {
  return guarded([&] {
    non_null(options, "options");
    *options = new npurt_options;
  });
}

npurt_status* npurt_options_copy(const npurt_options* options, npurt_options** copy) {
  return guarded([&] {
    non_null(copy, "copy");
    *copy = new npurt_options(*non_null(options, "options"));
  });
}

void npurt_options_free(npurt_options* options) { delete options; }

npurt_status* npurt_options_set(npurt_options* options, const char* key, const char* value) {
  return guarded([&] { set(*non_null(options, "options"), non_null(key, "key"), non_null(value, "value")); });
}

npurt_status* npurt_options_set_log(npurt_options* options, npurt_log_function function, void* context) {
  return guarded([&] {
    const auto forward = [=](LogLevel level, const std::string& message) {
      function(context, static_cast<int32_t>(level), message.c_str());
    };
    non_null(options, "options")->log = function != nullptr ? Log(forward) : Log();
  });
}

npurt_status* npurt_options_set_parallel(npurt_options* options, npurt_parallel_function function,
                                         void* context) {
  return guarded([&] { non_null(options, "options")->parallel = HostParallel{function, context}; });
}
