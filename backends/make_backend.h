// From a device's name to its backend.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "backends/precision.h"
#include "base/log.h"

namespace npurt {

// "cpu", "reference", "cuda", and each NAME with a libnpurt_NAME.so beside this library or in ../lib of this
// program. "cuda:1" and "NAME:1" choose among several. Whether it works on this machine shows only in
// make_backend().
bool is_device_name(std::string_view name);

// Every name without a number that is_device_name() takes.
std::vector<std::string> device_names();

// With `strict`, preparing a step that falls back to the CPU fails.
std::unique_ptr<Backend> make_backend(std::string_view device, Precision precision, bool strict,
                                      const Log& log);

}  // namespace npurt
