#include "formats/format.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <string>

#include "base/error.h"

namespace npurt {
namespace {

using enum Format;

constexpr int kAnyRank = std::numeric_limits<int>::max();
constexpr int64_t kC0 = -1;       // As a block: the descriptor's C0.
constexpr int64_t kByDType = -1;  // As a default C0: 32 bytes' worth of elements, and at least 16.
constexpr bool kMerged = true;

struct Part {
  char axis = 0;  // A letter of the base format's name. ND's are B (every batch axis), M and K.
  int64_t block = 0;
  bool merged = false;
};
using Parts = std::initializer_list<Part>;

constexpr Parts kImage{{'N'}, {'C'}, {'H'}, {'W'}};
constexpr Parts kImageChannelsLast{{'N'}, {'H'}, {'W'}, {'C'}};
constexpr Parts kImageBlocked{{'N'}, {'C'}, {'H'}, {'W'}, {'C', kC0}};
constexpr Parts kImageFractal{{'C'}, {'H', 0, kMerged}, {'W', 0, kMerged}, {'N'}, {'N', 16}, {'C', kC0}};
constexpr Parts kVolumeChannelsLast{{'N'}, {'D'}, {'H'}, {'W'}, {'C'}};
constexpr Parts kVolumeBlocked{{'N'}, {'D'}, {'C'}, {'H'}, {'W'}, {'C', kC0}};
constexpr Parts kVolumeFractal{{'D'}, {'C', 0, kMerged}, {'H', 0, kMerged}, {'W', 0, kMerged},
                               {'N'}, {'N', 16},         {'C', kC0}};
constexpr Parts kMatrixFractal{{'B'}, {'K'}, {'M'}, {'M', 16}, {'K', kC0}};
constexpr Parts kUnchanged{};

struct Row {
  Format format;
  std::string_view name;
  Format base;
  int min_rank;
  int max_rank;
  Parts parts;
  int64_t c0 = 0;
  bool c0_is_fixed = false;
};

constexpr Row kRows[] = {
    {kNCHW, "NCHW", kNCHW, 0, kAnyRank, kImage},
    {kNHWC, "NHWC", kNCHW, 4, 4, kImageChannelsLast},
    {kND, "ND", kND, 0, kAnyRank, kUnchanged},
    {kNC1HWC0, "NC1HWC0", kNCHW, 0, 4, kImageBlocked, 16},
    {kFractalZ, "FRACTAL_Z", kNCHW, 0, 4, kImageFractal, 16},
    {kNDHWC, "NDHWC", kNCDHW, 5, 5, kVolumeChannelsLast},
    {kFractalNZ, "FRACTAL_NZ", kND, 0, kAnyRank, kMatrixFractal, kByDType},
    {kNCDHW, "NCDHW", kNCDHW, 5, 5, kUnchanged},
    {kNDC1HWC0, "NDC1HWC0", kNCDHW, 5, 5, kVolumeBlocked, 16},
    {kFractalZ3D, "FRACTAL_Z_3D", kNCDHW, 5, 5, kVolumeFractal, 16},
    {kFractalNZC0_16, "FRACTAL_NZ_C0_16", kND, 0, kAnyRank, kMatrixFractal, 16, true},
    {kFractalNZC0_32, "FRACTAL_NZ_C0_32", kND, 0, kAnyRank, kMatrixFractal, 32, true},
    {kFractalNZC0_2, "FRACTAL_NZ_C0_2", kND, 0, kAnyRank, kMatrixFractal, 2, true},
    {kFractalNZC0_4, "FRACTAL_NZ_C0_4", kND, 0, kAnyRank, kMatrixFractal, 4, true},
    {kFractalNZC0_8, "FRACTAL_NZ_C0_8", kND, 0, kAnyRank, kMatrixFractal, 8, true},
};

const Row& row_of(Format format) {
  const Row* row = std::ranges::find(kRows, format, &Row::format);
  if (row == std::end(kRows)) {
    fail(ErrorCode::kInvalidArgument, "{} is not the number of a named format", static_cast<int>(format));
  }
  return *row;
}

// A letter for each axis. As in torch_npu, a vector is a column, and a short image starts at C.
std::string axis_letters(Format base, int rank) {
  if (base == kND) return rank < 2 ? std::string(rank, 'M') : std::string(rank - 2, 'B') + "MK";
  if (base == kNCHW && rank < 4) return std::string("CHW", rank);
  return std::string(format_name(base));
}

}  // namespace

std::vector<Format> named_formats() {
  std::vector<Format> formats;
  for (const Row& row : kRows) formats.push_back(row.format);
  return formats;
}

std::optional<Format> format_from_number(int64_t number) {
  for (const Row& row : kRows) {
    if (static_cast<int64_t>(row.format) == number) return row.format;
  }
  return std::nullopt;
}

std::optional<Format> format_from_name(std::string_view name) {
  std::string upper(name);
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  for (const Row& row : kRows) {
    if (row.name == upper || row.name == "FRACTAL_" + upper) return row.format;
  }
  return std::nullopt;
}

std::string_view format_name(Format format) { return format == kCustom ? "CUSTOM" : row_of(format).name; }

Format base_format(Format format) { return format == kCustom ? kND : row_of(format).base; }

int64_t resolve_c0(Format format, DType dtype, int64_t requested) {
  const Row& row = row_of(format);
  if (requested == 0) return row.c0 == kByDType ? 256 / std::min(dtype_bits(dtype), 16) : row.c0;
  if (row.c0 == 0) fail(ErrorCode::kInvalidArgument, "{} has no blocks, so it takes no C0", row.name);
  if (requested < 0) fail(ErrorCode::kInvalidArgument, "C0 is {}; it must be positive", requested);
  if (row.c0_is_fixed && requested != row.c0) {
    fail(ErrorCode::kInvalidArgument, "{} cannot have a C0 of {}; FRACTAL_NZ takes any", row.name, requested);
  }
  return requested;
}

Layout format_layout(Format format, std::span<const int64_t> sizes, int64_t c0) {
  const Row& row = row_of(format);
  const auto rank = static_cast<int>(sizes.size());
  if (rank < row.min_rank || rank > row.max_rank) {
    fail(ErrorCode::kInvalidArgument, "{} takes a tensor of rank {}{}, but the shape {} has rank {}",
         row.name, row.max_rank, row.min_rank < row.max_rank ? " or less" : "", shape_text(sizes), rank);
  }
  const std::string letters = axis_letters(row.base, rank);
  if (row.parts.size() == 0 || std::ssize(letters) < rank) return plain_layout(rank);

  Layout layout;
  for (const Part& part : row.parts) {
    const int64_t block = part.block == kC0 ? c0 : part.block;
    for (int axis = 0; axis < rank; ++axis) {
      if (letters[axis] == part.axis) layout.push_back({axis, block, part.merged});
    }
    if (part.axis != 'B' && letters.find(part.axis) == std::string::npos) {
      layout.push_back({kAbsentAxis, block, part.merged});
    }
  }
  return layout;
}

Format guess_base_format(std::span<const int64_t> sizes) {
  if (sizes.size() == 5) return kNCDHW;
  return sizes.size() == 4 ? kNCHW : kND;
}

Format guess_storage_format(std::span<const int64_t> sizes, Format requested) {
  if (requested == kFractalNZ && sizes.size() < 2) return kND;
  if (requested == kNCDHW) return guess_base_format(sizes);
  if (requested == kNCHW && sizes.size() != 4) return kND;
  if (sizes.empty() || (sizes.size() == 1 && sizes[0] == 1 && base_format(requested) == kND)) return kND;
  return requested;
}

FormatUnit guess_format_unit(std::span<const int64_t> sizes, Format format) {
  const Format base = base_format(format);
  if (sizes.size() == 4 && (format == kND || base == kNCDHW)) return {kNCHW, kNCHW};
  return {base, format};
}

}  // namespace npurt
