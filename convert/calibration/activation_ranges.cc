#include "convert/calibration/activation_ranges.h"

#include <algorithm>
#include <cmath>

#include "runtime/session.h"

namespace npurt {
namespace {

constexpr int kBins = 2048;
constexpr int kLevels = 255;
// A range is tried at each of these fractions of its extreme.
constexpr int kFractions = 64;

// Sees the samples twice: for the extremes, and then for how the elements lie between them.
class Observer {
 public:
  void find_extremes(const Tensor& image) {
    if (image.count() == 0) return;
    const int64_t channels = image.shape[1];
    const int64_t pixels = element_count(std::span(image.shape).subspan(2));
    sums_.resize(channels);
    squares_.resize(channels);
    pixels_ += image.shape[0] * pixels;
    for (int64_t plane = 0; plane < image.shape[0] * channels; ++plane) {
      double sum = 0;
      double squares = 0;
      for (const float x : std::span(image.as<float>() + plane * pixels, pixels)) {
        sum += x;
        squares += double{x} * x;
        lowest_ = std::min(lowest_, x);
        highest_ = std::max(highest_, x);
      }
      sums_[plane % channels] += sum;
      squares_[plane % channels] += squares;
    }
  }

  // Zero is on every grid, so zeros are not counted.
  void count(const Tensor& image) {
    if (!obstacle().empty()) return;
    const float factor = kBins / (highest_ - lowest_);
    for (const float x : std::span(image.as<float>(), image.count())) {
      // A model with random ops may pass its earlier extremes.
      const float place = (x - lowest_) * factor;
      counts_[place >= 0 ? static_cast<int>(std::min<float>(place, kBins - 1)) : 0] += x != 0 ? 1 : 0;
    }
  }

  ActivationRange statistics() const {
    ActivationRange found{.obstacle = obstacle(), .channel_means = sums_, .channel_squares = squares_};
    if (!found.obstacle.empty()) return found;
    for (double& mean : found.channel_means) mean /= static_cast<double>(pixels_);
    for (double& square : found.channel_squares) square /= static_cast<double>(pixels_);
    const double highest = best_end(highest_, lowest_);
    const double lowest = best_end(lowest_, highest);
    const auto scale = static_cast<float>((highest - lowest) / kLevels);
    found.grid = {DType::kU8, scale, std::clamp<double>(std::round(-lowest / scale), 0, kLevels)};
    return found;
  }

 private:
  std::string obstacle() const {
    if (!std::ranges::all_of(sums_, [](double sum) { return std::isfinite(sum); }))
      return "its input is not finite on the samples";
    if (highest_ - lowest_ < 1e-6) return "its input is zero, or nearly so, on all the samples";
    return highest_ - lowest_ > 1e12 ? "its input is too large on the samples" : "";
  }

  // The sum of the squared errors of rounding and clipping to the range between two ends.
  double error(double one_end, double other_end) const {
    const auto [low, high] = std::minmax(one_end, other_end);
    const double step = (high - low) / kLevels;
    double sum = 0;
    for (int bin = 0; bin < kBins; ++bin) {
      const double x = lowest_ + (bin + 0.5) * (highest_ - lowest_) / kBins;
      const double clipped = x - std::clamp(x, low, high);
      sum += static_cast<double>(counts_[bin]) * (clipped * clipped + step * step / 12);
    }
    return sum;
  }

  // Clipping a few outliers makes the steps finer for all the rest.
  double best_end(double extreme, double other_end) const {
    double best = extreme;
    double least = error(extreme, other_end);
    for (int fraction = kFractions - 1; extreme != 0 && fraction > 0; --fraction) {
      const double end = extreme * fraction / kFractions;
      if (const double sum = error(end, other_end); sum < least) {
        best = end;
        least = sum;
      }
    }
    return best;
  }

  float lowest_ = 0;
  float highest_ = 0;
  std::vector<double> sums_;  // Of each channel.
  std::vector<double> squares_;
  int64_t pixels_ = 0;
  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
};

}  // namespace

std::map<ValueId, ActivationRange> observe_activations(const Graph& graph, std::span<const ValueId> images,
                                                       const Samples& samples) {
  Graph watched = graph;
  const size_t first = watched.outputs.size();
  for (const ValueId image : images) watched.outputs.push_back({fmt::format("watched {}", image), image});
  Session session(std::make_shared<const Model>(std::move(watched), ModelOptions{}), 0);

  std::vector<Observer> observers(images.size());
  for (const auto pass : {&Observer::find_extremes, &Observer::count}) {
    for (size_t index = 0; index < samples.names.size(); ++index) {
      const std::vector<Tensor> inputs = samples.read(index);
      try {
        session.run(inputs);
      } catch (const Error& error) {
        fail(error.code(), "the model does not run on the sample '{}': {}", samples.names[index],
             error.what());
      }
      session.pool().run(std::ssize(images),
                         [&](int64_t i, int /*worker*/) { (observers[i].*pass)(session.output(first + i)); });
    }
  }
  std::map<ValueId, ActivationRange> found;
  for (size_t i = 0; i < images.size(); ++i) found.emplace(images[i], observers[i].statistics());
  return found;
}

}  // namespace npurt
