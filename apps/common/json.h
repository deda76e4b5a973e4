// JSON as the commands print it. The library is slow to compile, so each command has one file that uses it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace npurt {

using Json = nlohmann::ordered_json;

// Invalid UTF-8 in a model's names becomes U+FFFD, and numbers that are not finite become null.
inline std::string json_line(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace npurt
