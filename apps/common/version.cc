#include "apps/common/version.h"

#include <fmt/format.h>

#include "apps/common/printable.h"
#include "backends/device.h"
#include "backends/make_backend.h"
#include "base/error.h"
#include "base/isa.h"
#include "base/thread_pool.h"

namespace npurt {
namespace {

std::string isa_text() {
  std::vector<std::string_view> names;
  for (const Isa isa : supported_isas()) names.push_back(isa_name(isa));
  return fmt::format("{} (this processor runs {})", isa_name(default_isa()), fmt::join(names, ", "));
}

std::string device_text(const std::string& name) {
  const std::unique_ptr<Backend> backend = make_backend(name, Precision::kF32, false, {});
  if (const Device* device = backend->device()) return device->description();
  return name == "cpu" ? fmt::format("{} thread(s)", ThreadPool(0).size()) : "untuned, for checking";
}

std::string text_or_obstacle(FunctionRef<std::string()> text) {
  try {
    return printable(text());
  } catch (const Error& error) {
    return "unavailable: " + printable(error.what());
  }
}

}  // namespace

std::string machine_text() {
  std::string text = "instruction set: " + text_or_obstacle([] { return isa_text(); }) + "\ndevices:";
  for (const std::string& name : device_names())
    text += fmt::format("\n  {}: {}", name, text_or_obstacle([&] { return device_text(name); }));
  return text;
}

}  // namespace npurt
