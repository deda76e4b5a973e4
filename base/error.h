// The one error type. Inside the library it is thrown; the C API turns it into a status.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace npurt {

enum class ErrorCode {
  kInvalidArgument = 1,  // The caller's shapes, types, buffers or options.
  kInvalidModel = 2,     // A damaged or self-contradictory model.
  kUnsupported = 3,      // A valid request that npurt cannot serve.
  kIo = 4,
  kOutOfMemory = 5,
  kInternal = 6,
};

// The commonest one.
inline constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}

}  // namespace npurt
