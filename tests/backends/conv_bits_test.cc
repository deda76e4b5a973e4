// A convolution's bits depend on neither the threads, the batch, nor the zeros behind a sequence.
#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/model_case.h"

namespace npurt {
namespace {

struct BitsLayer {
  const char* op;
  Shape image;
  Shape weights;
  int64_t dilation = 1;
  int64_t stride = 1;
};

// With an open batch and an open last axis.
void build_open(ModelCase& c, const BitsLayer& layer) {
  Shape open = layer.image;
  open.front() = -open.front();
  open.back() = -open.back();
  const size_t axes = open.size() - 2;
  const Attributes window{{"pads", Shape(2 * axes, layer.weights[2] / 2 * layer.dilation)},
                          {"dilations", Shape(axes, layer.dilation)},
                          {"strides", Shape(axes, layer.stride)}};
  c.set_outputs({c.op(layer.op, {c.input(open), c.weights(layer.weights)}, window)});
}

// The first item's first positions along the last axis.
Tensor first_item(const Tensor& tensor, int64_t length) {
  Shape sizes = tensor.shape;
  sizes.front() = 1;
  sizes.back() = length;
  Tensor part = Tensor::allocate(DType::kF32, sizes);
  for (int64_t line = 0; line < part.count() / length; ++line)
    std::copy_n(tensor.as<float>() + line * tensor.shape.back(), length, part.as<float>() + line * length);
  return part;
}

bool have_same_bits(const Tensor& a, const Tensor& b) { return std::ranges::equal(a.bytes(), b.bytes()); }

Tensor result_of(Session& session, const Tensor& input) {
  session.run(std::span(&input, 1));
  return outputs_of(session)[0];
}

TEST_CASE("each method of convolution gives an image the same bits in any batch, on any threads") {
  for (const BitsLayer& layer :
       std::vector<BitsLayer>{{"Conv", {3, 32, 32, 40}, {48, 32, 3, 3}, 1, 2},
                              {"Conv", {3, 32, 12, 16}, {150, 32, 5, 5}},
                              {"Conv", {3, 64, 13, 14}, {40, 64, 3, 3}, 9},
                              {"Conv", {3, 3, 70, 60}, {24, 3, 3, 3}, 1, 2},
                              {"Conv", {3, 32, 19, 30}, {3, 32, 3, 3}},
                              {"ConvTranspose", {3, 16, 9, 14}, {16, 24, 3, 3}, 1, 2}}) {
    INFO(std::string(layer.op), " of ", shape_text(layer.image), " by ", shape_text(layer.weights));
    ModelCase c;
    build_open(c, layer);
    // They come in pairs, on one thread and on two.
    const std::vector<NamedSession> sessions = c.sessions_on_every_isa();
    for (size_t i = 0; i + 1 < sessions.size(); i += 2) {
      const Tensor batch = result_of(*sessions[i].session, c.inputs[0]);
      const Tensor alone = result_of(*sessions[i + 1].session, first_item(c.inputs[0], layer.image.back()));
      CHECK(have_same_bits(first_item(batch, batch.shape.back()), alone));
    }
  }
}

TEST_CASE("zeros behind a sequence change no bit of its convolution") {
  constexpr int64_t kPadded = 300;
  for (const BitsLayer& layer : std::vector<BitsLayer>{{"Conv", {2, 32, kPadded}, {32, 32, 3}, 2},
                                                       {"Conv", {2, 48, kPadded}, {40, 48, 7}, 5},
                                                       {"Conv", {2, 32, kPadded}, {1, 32, 7}},
                                                       {"ConvTranspose", {2, 32, kPadded}, {32, 16, 5}}}) {
    ModelCase c;
    build_open(c, layer);
    for (const NamedSession& named : c.sessions_on_every_isa()) {
      for (const int64_t length : {1, 3, 41, 200}) {
        INFO(std::string(layer.op), " by ", shape_text(layer.weights), " on ", named.name, ", of length ",
             length);
        const Tensor padded = random_floats(layer.image);
        for (int64_t line = 0; line < padded.count() / kPadded; ++line)
          std::fill_n(padded.as<float>() + line * kPadded + length, kPadded - length, 0.0F);
        CHECK(have_same_bits(first_item(result_of(*named.session, padded), length),
                             result_of(*named.session, first_item(padded, length))));
      }
    }
  }
}

struct FramesLayer {
  Shape image;  // The last axis is time.
  Shape weights;
  Shape pads;
  int64_t stride = 1;
  bool needs_zeros = false;
};

TEST_CASE("frames behind a sequence change no bit of the results that do not read them") {
  constexpr int64_t kLength = 9;
  for (const FramesLayer& layer :
       std::vector<FramesLayer>{{{1, 64, 64}, {64, 64, 5}, {4, 4}},
                                {{1, 64, 1, 64}, {64, 64, 1, 5}, {0, 4, 0, 0}},
                                {{1, 64, 21, 64}, {64, 64, 3, 3}, {0, 0, 0, 0}, 2},
                                {{1, 64, 3, 64}, {64, 64, 3, 3}, {1, 1, 1, 1}, 1, true}}) {
    ModelCase c;
    Shape open = layer.image;
    open.back() = -open.back();
    const Attributes window{{"pads", layer.pads}, {"strides", Shape(open.size() - 2, layer.stride)}};
    c.set_outputs({c.op("Conv", {c.input(open), c.weights(layer.weights)}, window)});
    const Tensor& padded = c.inputs[0];
    for (int64_t i = 0; layer.needs_zeros && i < padded.count(); ++i) {
      if (i % layer.image.back() >= kLength) padded.as<float>()[i] = 0;
    }
    for (const NamedSession& named : c.sessions_on_every_isa()) {
      INFO(shape_text(layer.image), " on ", named.name);
      const Tensor alone = result_of(*named.session, first_item(padded, kLength));
      const int64_t kept = std::min(kLength, alone.shape.back());
      CHECK(have_same_bits(first_item(alone, kept), first_item(result_of(*named.session, padded), kept)));
    }
  }
}

}  // namespace
}  // namespace npurt
