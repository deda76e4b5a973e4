// npu-format: moves a .npy array into an Ascend storage format, or back.
#include <fmt/format.h>

#include "apps/commands.h"
#include "apps/common/command_line.h"
#include "apps/common/printable.h"
#include "apps/npy.h"
#include "base/error.h"
#include "formats/stored_tensor.h"

namespace npurt {
namespace {

struct FormatFlags {
  std::string input;
  std::string output;
  std::string to;
  std::string from;
  std::optional<Shape> base_sizes;
  int c0 = 0;
};

std::string format_names() {
  std::vector<std::string_view> names;
  for (const Format format : named_formats()) names.push_back(format_name(format));
  return fmt::format("{}", fmt::join(names, ", "));
}

Format parse_format(const std::string& text) {
  for (const Format format : named_formats()) {
    if (text == std::to_string(static_cast<int>(format))) return format;
  }
  const std::optional<Format> format = format_from_name(text);
  if (!format) refuse_usage(fmt::format("'{}' is not a format; choose from {}", text, format_names()));
  return *format;
}

Tensor to_storage(const Tensor& plain, Format format, int64_t c0) {
  const StoredTensor stored = store_as(plain, describe(plain.dtype, plain.shape, format, c0));
  return to_plain({describe(plain.dtype, stored.desc.storage_sizes), stored.data, stored.owner});
}

Tensor from_storage(const Tensor& storage, const Shape& base_sizes, Format format, int64_t c0) {
  const StorageDesc desc = describe(storage.dtype, base_sizes, format, c0);
  if (storage.shape != desc.storage_sizes) {
    fail(ErrorCode::kInvalidArgument,
         "{} {} in {} has the sizes {}, but the input has {}; check --base-sizes and --c0",
         dtype_name(desc.dtype), shape_text(base_sizes), format_name(format), shape_text(desc.storage_sizes),
         shape_text(storage.shape));
  }
  return to_plain({desc, storage.data, storage.owner});
}

bool reformat(const FormatFlags& flags) {
  if (flags.to.empty() == flags.from.empty()) refuse_usage("give either --to or --from");
  const bool reverse = flags.to.empty();
  if (reverse && !flags.base_sizes) refuse_usage("--from needs --base-sizes, since padding hides the sizes");
  const Format format = parse_format(reverse ? flags.from : flags.to);
  const Tensor input = read_npy(flags.input);
  const Tensor output = reverse ? from_storage(input, *flags.base_sizes, format, flags.c0)
                                : to_storage(input, format, flags.c0);
  write_npy(flags.output, output);
  fmt::print(stderr, "wrote {}: {} {}\n", printable(flags.output), dtype_name(output.dtype),
             shape_text(output.shape));
  return true;
}

}  // namespace

int npu_format(int argc, char** argv) {
  FormatFlags flags;
  CommandLine command("npu-format", "Moves a .npy array into an Ascend storage format, or back.",
                      "  npu-format matrix.npy --to FRACTAL_NZ -o blocked.npy\n"
                      "  npu-format blocked.npy --from FRACTAL_NZ --base-sizes 40,50 -o matrix.npy\n");
  command.required("input", "IN.npy", flags.input, "The array to convert");
  command.required("-o,--output", "OUT.npy", flags.output, "The file to write");
  command.text("--to", "FORMAT", flags.to, "The format to write, by ACL number or name: " + format_names());
  command.text("--from", "FORMAT", flags.from, "The format that the input is in");
  command.sizes("--base-sizes", flags.base_sizes, "With --from: the plain sizes, such as 40,50, or 'scalar'");
  command.number("--c0", "N", 1, flags.c0, "The block length, where it is not the format's default");
  command.forbid_together("--to", "--base-sizes");
  return command.run(argc, argv, [&] { return reformat(flags); });
}

}  // namespace npurt
