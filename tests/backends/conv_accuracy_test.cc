// Every way to compute a convolution keeps each output's error small beside that output's own terms.
#include <doctest/doctest.h>

#include <cmath>

#include "backends/cpu/conv/filter_analysis.h"
#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

// Some tens of last places. A direct sum of these lengths stays under a tenth of it.
constexpr double kBound = 4e-6;

struct ConvLayer {
  const char* path;
  const char* op;
  Shape image;
  int64_t filters;
  int64_t side;
  int64_t stride = 1;
  int64_t groups = 1;
  int64_t height = side;
};

const ConvLayer kLayers[]{
    {"Winograd", "Conv", {1, 32, 18, 21}, 32, 3},
    {"Winograd, with partial blocks", "Conv", {2, 21, 13, 15}, 35, 3},
    {"Winograd, in slices", "Conv", {1, 83, 12, 12}, 32, 3},
    {"Winograd along an axis, in chunks of three", "Conv", {1, 32, 10, 24}, 32, 3, 1, 1, 1},
    {"Winograd along an axis, in chunks of four", "Conv", {1, 29, 10, 15}, 16, 7, 1, 1, 1},
    {"Winograd along an axis, in chunks of five", "Conv", {1, 16, 12, 12}, 16, 5},
    {"Winograd at stride 2", "Conv", {1, 32, 24, 24}, 48, 3, 2},
    {"few filters", "Conv", {1, 24, 9, 11}, 3, 3},
    {"strided", "Conv", {1, 24, 13, 15}, 20, 3, 2},
    {"pointwise", "Conv", {1, 40, 9, 11}, 24, 1},
    {"first layer", "Conv", {1, 3, 14, 15}, 20, 5},
    {"grouped", "Conv", {1, 24, 9, 11}, 24, 3, 1, 3},
    {"depthwise", "Conv", {1, 20, 14, 15}, 20, 3, 1, 20},
    {"transposed", "ConvTranspose", {1, 20, 7, 8}, 20, 3, 2},
    {"transposed, in narrow groups", "ConvTranspose", {1, 20, 7, 8}, 20, 4, 2, 10}};

// An element of an image, or a weight. `outer` is its item or its filter.
struct Place {
  int64_t outer;
  int64_t channel;
  int64_t y;
  int64_t x;

  bool is_in_hole() const { return y >= 3 && y < 10 && x >= 2 && x < 9; }
};

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}
  double normal() { return std::normal_distribution<double>()(random_); }
  bool chance(double share) { return std::bernoulli_distribution(share)(random_); }

 private:
  std::mt19937 random_;
};

struct Kind {
  const char* name;
  double (*element)(Draw&, const Place&);
  bool is_whole = false;
};

const Kind kImages[]{
    {"noise", [](Draw& d, const Place& /*p*/) { return d.normal(); }},
    {"a mask", [](Draw& /*d*/, const Place& p) { return p.is_in_hole() ? 0.0 : 1.0; }, true},
    {"masked noise", [](Draw& d, const Place& p) { return p.is_in_hole() ? 0 : d.normal(); }},
    {"a faint region", [](Draw& d, const Place& p) { return d.normal() * (p.is_in_hole() ? 1e-4 : 1); }},
    {"sentinel pixels",
     [](Draw& d, const Place& p) { return (p.y * 7 + p.x) % 29 == 0 ? -9999 : d.normal(); }},
    {"lone sentinels", [](Draw& d, const Place& /*p*/) { return d.chance(0.002) ? 1e9 : d.normal(); }},
    {"a sentinel beside a large channel",
     [](Draw& d, const Place& p) {
       return p.channel == 0 || (p.channel == 1 && d.chance(0.03)) ? 1e5 : d.normal();
     }},
    {"sentinels in six channels",
     [](Draw& d, const Place& p) { return p.channel < 6 && (p.y * 7 + p.x) % 29 == 0 ? 1e7 : d.normal(); }},
    {"squares of a wide range",
     [](Draw& d, const Place& p) { return std::pow(d.normal() * std::pow(4, p.x % 6), 2); }},
    {"a few spikes", [](Draw& d, const Place& /*p*/) { return d.chance(0.03) ? d.normal() : 0; }},
    {"whole numbers", [](Draw& d, const Place& /*p*/) { return std::round(d.normal() * 60); }, true}};

const Kind kFilters[]{
    {"noise", [](Draw& d, const Place& /*p*/) { return d.normal(); }},
    {"ones", [](Draw& /*d*/, const Place& /*p*/) { return 1.0; }, true},
    {"whole numbers", [](Draw& d, const Place& /*p*/) { return std::round(d.normal() * 30) / 1024; }, true},
    {"means", [](Draw& /*d*/, const Place& /*p*/) { return 1.0 / 9; }},
    {"a few zeros", [](Draw& d, const Place& /*p*/) { return d.chance(0.03) ? 0 : d.normal(); }},
    {"mostly zeros", [](Draw& d, const Place& /*p*/) { return d.chance(0.9) ? 0 : d.normal(); }},
    {"a faint tap", [](Draw& d, const Place& p) { return d.normal() * (p.y == 0 && p.x == 2 ? 1e-6 : 1); }},
    {"a faint centre in six channels",
     [](Draw& d, const Place& p) { return d.normal() * (p.channel < 6 && p.y == 1 && p.x == 1 ? 1e-3 : 1); }},
    {"one without a centre in six channels",
     [](Draw& d, const Place& p) {
       return p.outer == 3 && p.channel < 6 && p.y == 1 && p.x == 1 ? 0 : d.normal();
     }},
    {"a faint channel", [](Draw& d, const Place& p) { return d.normal() * (p.channel == 0 ? 1e-5 : 1); }},
    {"one that passes a channel on", [](Draw& d, const Place& p) {
       if (p.outer != 17) return d.normal();
       return p.channel == 2 && p.y == 1 && p.x == 1 ? 0.3 : d.normal() * 1e-6;
     }}};

Tensor fill(const Shape& sizes, const Kind& kind, Draw& draw) {
  Tensor tensor = Tensor::allocate(DType::kF32, sizes);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const int64_t pixel = i % (sizes[2] * sizes[3]);
    const int64_t plane = i / (sizes[2] * sizes[3]);
    const Place place{plane / sizes[1], plane % sizes[1], pixel / sizes[3], pixel % sizes[3]};
    tensor.as<float>()[i] = static_cast<float>(kind.element(draw, place));
  }
  return tensor;
}

// The layer, with a bias of -1, 0 or 1. `magnitudes` sums the magnitudes of its terms.
struct LayerCase : ModelCase {
  LayerCase(const ConvLayer& layer, const Kind& filters, bool are_constant, Draw& draw) {
    const bool is_transposed = layer.op != std::string("Conv");
    const Shape sizes{is_transposed ? layer.image[1] : layer.filters,
                      (is_transposed ? layer.filters : layer.image[1]) / layer.groups, layer.height,
                      layer.side};
    const ValueId x = input(layer.image);
    const ValueId w = are_constant ? builder.constant(fill(sizes, filters, draw)) : input(sizes);
    if (!are_constant) inputs[1] = fill(sizes, filters, draw);
    const ValueId bias = op("Round", {weights({layer.filters})});
    const Attributes window{
        {"pads", Shape{layer.height / 2, layer.side / 2, layer.height / 2, layer.side / 2}},
        {"strides", Shape(2, layer.stride)},
        {"group", layer.groups}};
    set_outputs({op(layer.op, {x, w, bias}, window)});
    magnitudes.input(layer.image);
    const auto magnitude = [&](const Tensor& tensor) {
      return magnitudes.op("Abs", {magnitudes.builder.constant(tensor)});
    };
    const Tensor filter_values = are_constant ? to_plain(*graph.values[w].constant) : inputs[1];
    magnitudes.set_outputs({magnitudes.op(
        layer.op, {magnitudes.op("Abs", {magnitudes.graph.inputs[0].value}), magnitude(filter_values)},
        window)});
  }

  ModelCase magnitudes;
};

// The reference sums in double precision. Where the terms are all 0, or `is_exact`, nothing may differ.
void check_bound(const Tensor& got, const Tensor& wanted, const Tensor& terms, bool is_exact) {
  for (int64_t i = 0, count = got.count(); i < count; ++i) {
    const double sum = wanted.as<float>()[i];
    const double own = terms.as<float>()[i];
    const double allowed = is_exact || own == 0 ? 0 : kBound * (own + std::abs(sum));
    if (std::abs(got.as<float>()[i] - sum) <= allowed) continue;
    FAIL_CHECK("element ", i, " is ", got.as<float>()[i], " for ", sum, ", whose terms come to ", own);
    return;
  }
}

TEST_CASE("a convolution's error is small beside the terms of each output's own window") {
  unsigned seed = 0;
  for (const ConvLayer& layer : kLayers) {
    for (const Kind& filters : kFilters) {
      Draw draw(++seed);
      LayerCase c(layer, filters, /*are_constant=*/seed % 4 != 0, draw);
      const std::vector<NamedSession> sessions = c.sessions_on_every_isa();
      for (const Kind& image : kImages) {
        c.inputs[0] = fill(layer.image, image, draw);
        const Tensor wanted = c.expected(c.inputs)[0];
        const Tensor terms = c.magnitudes.expected(std::span(c.inputs).first(1))[0];
        for (const NamedSession& named : sessions) {
          INFO(std::string(layer.path), " on ", named.name, ", of ", std::string(image.name),
               ", with filters of ", std::string(filters.name));
          named.session->run(c.inputs);
          check_bound(named.session->output(0), wanted, terms, image.is_whole && filters.is_whole);
        }
      }
    }
  }
}

TEST_CASE("ordinary filters and activations keep Winograd's algorithm") {
  constexpr int64_t kChannels = 40;
  constexpr int64_t kSide = 8;
  Draw draw(1);
  std::vector<float> weights(2 * kChannels * 9 * 16);
  for (float& weight : weights) weight = static_cast<float>(draw.normal());
  // As after a ReLU, and with NaN in the last block's padding.
  std::vector<float> image(3 * kSide * kSide * 16);
  for (size_t i = 0; i < image.size(); ++i) {
    const bool is_padding = i / (kSide * kSide * 16) * 16 + i % 16 >= kChannels;
    image[i] = static_cast<float>(is_padding ? kNaN : std::max(draw.normal(), 0.0));
  }
  for (const Isa isa : supported_isas()) {
    cpu::FilterAnalysis analysis(isa, 20, kChannels, 9);
    analysis.analyze(weights.data());
    CHECK((analysis.is_ordinary(0) && analysis.is_ordinary(1)));
    std::array<uint16_t, 2> faint{1, 1};
    cpu::winograd_checks(isa).find_faint_windows(
        {image.data(), kSide * kSide * 16, kChannels, kSide, kSide, -1, -1, 2}, analysis.channel_scales(),
        faint.data());
    CHECK(faint == std::array<uint16_t, 2>{});
  }
}

}  // namespace
}  // namespace npurt
