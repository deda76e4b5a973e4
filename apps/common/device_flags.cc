#include "apps/common/device_flags.h"

#include "apps/common/printable.h"
#include "backends/make_backend.h"
#include "base/error.h"

namespace npurt {

void DeviceFlags::add_to(CommandLine& command) {
  command.text("--device", "cpu|cuda[:N]|reference", device, "Where the model runs (default: cpu)");
  command.choice("--precision", {kPrecisionNames.begin(), kPrecisionNames.end()}, precision,
                 "What products round float32 to, where the device has the arithmetic");
  command.flag("--strict", strict, "Refuse a model with an op that would fall back to the CPU");
  command.flag("--no-fusion", no_fusion, "Make each op a kernel of its own");
}

ModelOptions DeviceFlags::options() const {
  if (!is_device_name(device))
    refuse_usage(
        fmt::format("--device: there is no device '{}'; there are cpu, cuda and reference, and a GPU's "
                    "number goes as in cuda:1",
                    device));
  const auto log = [](LogLevel level, const std::string& message) {
    if (level == LogLevel::kWarning) fmt::print(stderr, "warning: {}\n", printable(message));
  };
  return {device, !no_fusion, strict, precision_from_name(precision).value(), log};
}

}  // namespace npurt
