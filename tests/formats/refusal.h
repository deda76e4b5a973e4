// Checks that a request is refused, and for the right reason.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "base/error.h"
#include "base/function_ref.h"

namespace npurt {

inline void check_refused(const std::string& reason, FunctionRef<void()> request,
                          ErrorCode code = ErrorCode::kInvalidArgument) {
  INFO("expected a refusal with: ", reason);
  try {
    request();
    FAIL_CHECK("it was accepted");
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(message.find(reason) != std::string::npos, message);
    CHECK(error.code() == code);
  }
}

}  // namespace npurt
