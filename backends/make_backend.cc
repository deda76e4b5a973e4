#include "backends/make_backend.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <set>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/gemm/half_products.h"
#include "backends/fallback_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/os/shared_library.h"

namespace npurt {
namespace {

namespace fs = std::filesystem;

// The loader's search path is not used, so a name can reach nothing but what was installed with this library.
std::vector<fs::path> library_folders() {
  const fs::path home = fs::path(own_file()).parent_path();
  if (home.empty()) return {};
  return {home, home / "../" NPURT_LIBDIR, home / "../lib"};
}

// Empty where there is none.
fs::path find_library(std::string_view name) {
  const auto is_plain = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; };
  // libnpurt_tasks is named like a device.
  if (!std::all_of(name.begin(), name.end(), is_plain) || name == "tasks") return {};
  for (const fs::path& folder : library_folders()) {
    const fs::path file = folder / fmt::format("libnpurt_{}.so", name);
    if (std::error_code ignored; fs::exists(file, ignored)) return file;
  }
  return {};
}

struct DeviceName {
  std::string_view library;
  std::optional<int> index;
};

// "NAME:N". Any other text is all taken for a library's name.
DeviceName parse_name(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos) return {text, {}};
  uint16_t index = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data() + colon + 1, end, index);
  if (problem != std::errc() || stop != end) return {text, {}};
  return {text.substr(0, colon), index};
}

std::unique_ptr<Device> open_device(std::string_view whole_name, Precision precision) {
  const auto [name, index] = parse_name(whole_name);
  const fs::path file = find_library(name);
  if (file.empty()) {
    fail(ErrorCode::kUnsupported, "there is no device '{}' in this build: libnpurt_{}.so is missing{}", name,
         name, name == "cuda" ? "; build npurt where the CUDA toolkit and cuDNN are installed" : "");
  }
  const SharedLibrary opened(file, SharedLibrary::Linking::kNow);
  if (!opened.problem().empty())
    fail(ErrorCode::kUnsupported, "cannot load the device '{}': {}", name, opened.problem());
  const auto* library = static_cast<const DeviceLibrary*>(opened.symbol("npurt_device"));
  if (std::string_view(library->release) != NPURT_RELEASE) {
    fail(ErrorCode::kUnsupported, "'{}' belongs to npurt {}, and this is {}; install them together",
         file.string(), library->release, NPURT_RELEASE);
  }
  std::unique_ptr<Device> device = library->open(index, precision);
  device->name = whole_name;
  return device;
}

std::unique_ptr<Backend> make_cpu(Precision precision, const Log& log) {
  const Isa isa = default_isa();
  if (precision == Precision::kF32) return std::make_unique<cpu::CpuBackend>(isa);
  const std::optional<cpu::MicroKernel> kernel = cpu::half_micro_kernel(storage_dtype(precision), isa);
  if (!kernel) {
    if (log) {
      log(LogLevel::kWarning,
          fmt::format("the precision '{0}' runs in float32, since npurt has no {0} products "
                      "for this processor ({1})",
                      precision_name(precision), isa_name(isa)));
    }
    return std::make_unique<cpu::CpuBackend>(isa);
  }
  if (log) {
    log(LogLevel::kInfo, fmt::format("the precision '{}' multiplies by weights with the micro-kernel {}",
                                     precision_name(precision), kernel->name));
  }
  return std::make_unique<cpu::CpuBackend>(isa, std::make_shared<cpu::HalfProducts>(*kernel));
}

}  // namespace

bool is_device_name(std::string_view name) {
  const std::string_view library = parse_name(name).library;
  return name == "cpu" || name == "reference" || library == "cuda" || !find_library(library).empty();
}

std::vector<std::string> device_names() {
  constexpr std::string_view kPrefix = "libnpurt_";
  std::set<std::string> loaded{"cuda"};
  for (const fs::path& folder : library_folders()) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      const std::string stem = entry.path().stem();
      if (stem.starts_with(kPrefix) && !find_library(stem.substr(kPrefix.size())).empty())
        loaded.insert(stem.substr(kPrefix.size()));
    }
  }
  std::vector<std::string> names{"cpu", "reference"};
  names.insert(names.end(), loaded.begin(), loaded.end());
  return names;
}

std::unique_ptr<Backend> make_backend(std::string_view device, Precision precision, bool strict,
                                      const Log& log) {
  if (device != "cpu" && device != "reference")
    return std::make_unique<FallbackBackend>(open_device(device, precision), strict, log);
  if (device == "cpu" && precision != Precision::kTf32) return make_cpu(precision, log);
  if (precision != Precision::kF32) {
    fail(ErrorCode::kUnsupported, "the device '{}' has no precision '{}'; it computes in {}", device,
         precision_name(precision), device == "cpu" ? "f32, f16 or bf16" : "f32");
  }
  return std::make_unique<ReferenceBackend>();
}

}  // namespace npurt
