#include "apps/common/sample_folder.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <optional>

#include "apps/run/inputs.h"
#include "base/error.h"

namespace npurt {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> input_file(const fs::path& folder, const Port& port, size_t index) {
  // A name with a slash would lead out of the folder.
  const std::string own = port.name.find('/') == std::string::npos ? port.name + ".npy" : "";
  for (const std::string& name :
       {fmt::format("input_{}.pb", index), fmt::format("input_{}.npy", index), own}) {
    if (std::error_code absent; fs::is_regular_file(folder / name, absent)) return folder / name;
  }
  return std::nullopt;
}

// Expected outputs often lie beside the inputs, and macOS leaves a hidden ._NAME beside each file.
bool is_sample_file(const fs::path& path) {
  std::string kind = path.extension();
  std::ranges::transform(kind, kind.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const std::string name = path.filename();
  return !name.starts_with("output_") && !name.starts_with('.') &&
         (kind == ".npy" || kind == ".pb" || kind == ".png" || kind == ".jpg" || kind == ".jpeg");
}

}  // namespace

std::vector<std::string> find_samples(const std::string& folder, const std::vector<Port>& ports) {
  if (ports.empty()) fail(ErrorCode::kInvalidArgument, "the model has no inputs; leave --calibrate out");
  std::error_code problem;
  std::vector<std::string> folders;
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    if (input_file(entry.path(), ports[0], 0)) folders.push_back(entry.path());
    if (entry.is_regular_file() && is_sample_file(entry.path())) files.push_back(entry.path());
  }
  if (problem) fail(ErrorCode::kIo, "cannot read the folder '{}': {}", folder, problem.message());
  std::vector<std::string>& samples = folders.empty() && ports.size() == 1 ? files : folders;
  if (samples.empty() && input_file(folder, ports[0], 0)) return {folder};
  if (samples.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "'{}' holds no samples; give {}a folder for each, with input_0.pb or input_0.npy and so on", folder,
         ports.size() == 1 ? "a .npy, .pb, PNG or JPEG file or " : "");
  }
  std::ranges::sort(samples);
  return samples;
}

std::vector<Tensor> read_sample(const std::string& path, const std::vector<Port>& ports,
                                const ImageOptions& images) {
  std::vector<std::string> arguments;
  for (const Port& port : ports) {
    const std::optional<fs::path> file =
        fs::is_directory(path) ? input_file(path, port, arguments.size()) : fs::path(path);
    if (!file)
      fail(ErrorCode::kInvalidArgument,
           "the sample '{0}' lacks input '{1}'; add input_{2}.pb or input_{2}.npy", path, port.name,
           arguments.size());
    arguments.push_back(port.name + '=' + file->string());
  }
  return read_inputs(ports, arguments, images);
}

}  // namespace npurt
