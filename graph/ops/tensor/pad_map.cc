#include "graph/ops/tensor/pad_map.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {

std::vector<int64_t> pad_sources(int64_t size, int64_t before, int64_t after, std::string_view mode) {
  const int64_t first = std::clamp<int64_t>(before, -size, 0) * -1;
  const int64_t kept = size - first + std::clamp<int64_t>(after, -size, 0);
  if (kept <= 0 && mode != "constant")
    fail(ErrorCode::kInvalidArgument, "an empty axis has nothing to repeat");
  std::vector<int64_t> sources(size + before + after, kOutside);
  if (kept <= 0) return sources;
  const int64_t period = mode == "wrap" ? kept : std::max<int64_t>(2 * kept - 2, 1);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const int64_t position = i - std::max<int64_t>(before, 0);
    const int64_t phase = (position % period + period) % period;
    if (mode == "edge") {
      sources[i] = first + std::clamp<int64_t>(position, 0, kept - 1);
    } else if (mode != "constant" || (position >= 0 && position < kept)) {
      sources[i] = first + (phase < kept ? phase : period - phase);
    }
  }
  return sources;
}

}  // namespace npurt
