// Messages for whoever embeds the library, which itself prints nothing.
#pragma once

#include <functional>
#include <string>

namespace npurt {

enum class LogLevel {
  kWarning = 1,  // It works, but not as well as the caller probably expects.
  kInfo = 2,
};

// May be empty. It is called on the thread that loads or runs, so on several at once.
using Log = std::function<void(LogLevel, const std::string& message)>;

}  // namespace npurt
