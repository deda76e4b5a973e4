#include "backends/cpu/conv/pixel_prologue.h"

#include <algorithm>
#include <array>
#include <optional>

#include "backends/cpu/vm/match_leaky_relu.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

// A built-in normalization takes two, and a model may have its own behind it.
constexpr int kMostPixelTerms = 6;
// Shorter lines would go one pixel at a time.
constexpr int64_t kLeastFrameWidth = 16;

struct PixelProgram {
  int item_axis = -1;
  int channel_axis = -1;
  int load = -1;  // The instruction that reads the image.
  int64_t lanes = 1;
  std::vector<std::pair<Opcode, int>> terms;  // In order, each with its right operand.
};

// It reads the program backwards from its store.
class PixelMatcher {
 public:
  explicit PixelMatcher(const dvm::Program& program) : program_(program), code_(program.code) {}

  // `dims` are those of the plain image that the program writes.
  std::optional<PixelProgram> match(const Dims& dims) {
    if (std::ranges::count(code_, Opcode::kStore, &dvm::Instruction::opcode) != 1 ||
        code_.back().dtype != DType::kF32 || !find_axes(dims))
      return std::nullopt;
    value_ = unbroadcast_operand(code_, static_cast<int>(code_.size()) - 1, 0);
    while (peel_term()) {
      if (std::ssize(found_.terms) > kMostPixelTerms) return std::nullopt;
    }
    if (code_[value_].opcode == Opcode::kCast) value_ = unbroadcast_operand(code_, value_, 0);
    const dvm::Instruction& load = code_[value_];
    if (load.opcode != Opcode::kLoad || (load.dtype != DType::kU8 && load.dtype != DType::kF32))
      return std::nullopt;
    if (found_.channel_axis >= 0 && dims[1].constant() <= Normalization::kMostChannels) {
      const Dim& stride = program_.addresses[load.address].strides[found_.channel_axis];
      if (stride == 1 || stride == -1) found_.lanes = dims[1].constant();
    }
    if (!walks_pixels(value_, found_.lanes)) return std::nullopt;
    found_.load = value_;
    return found_;
  }

 private:
  const dvm::Address& stored() const { return program_.addresses[code_.back().address]; }

  // The store meets each element once, so the axes that are neither items nor channels are pixels.
  bool find_axes(const Dims& dims) {
    const Dim plane = product(Dims(dims.begin() + 2, dims.end()));
    for (int axis = 0; axis < std::ssize(program_.axes); ++axis) {
      const Dim& size = program_.axes[axis];
      const Dim& stride = stored().strides[axis];
      if (size == 1) continue;
      if (size == dims[0] && stride == dims[1] * plane) found_.item_axis = axis;
      if (size == dims[1] && stride == plane) found_.channel_axis = axis;
    }
    return (found_.item_axis >= 0 || dims[0] == 1) && (found_.channel_axis >= 0 || dims[1] == 1) &&
           stored().offset == 0 && product(program_.axes) == product(dims);
  }

  // Whether a load has the store's pixels, each `step` from the last.
  bool walks_pixels(int load, const Dim& step) const {
    const Dims& strides = program_.addresses[code_[load].address].strides;
    for (int axis = 0; axis < std::ssize(strides); ++axis) {
      if (axis != found_.item_axis && axis != found_.channel_axis && program_.axes[axis] != 1 &&
          strides[axis] != step * stored().strides[axis])
        return false;
    }
    return true;
  }

  bool peel_term() {
    const Opcode opcode = code_[value_].opcode;
    const bool commutes = opcode == Opcode::kAdd || opcode == Opcode::kMul;
    if (!commutes && opcode != Opcode::kSub && opcode != Opcode::kDiv) return false;
    for (int side = commutes ? 0 : 1; side < 2; ++side) {
      const int term = unbroadcast_operand(code_, value_, side);
      if (code_[term].opcode != Opcode::kFull &&
          (code_[term].opcode != Opcode::kLoad || !walks_pixels(term, 0)))
        continue;
      found_.terms.insert(found_.terms.begin(), {opcode, term});
      value_ = unbroadcast_operand(code_, value_, 1 - side);
      return true;
    }
    return false;
  }

  const dvm::Program& program_;
  const std::vector<dvm::Instruction>& code_;
  int value_ = -1;
  PixelProgram found_;
};

std::optional<PixelProgram> match_pixels(const Plan& plan, const Step& first, const Step& second) {
  const ValueId input = plan.graph.nodes[second.node].inputs[0];
  const Dims& dims = plan.graph.dims(input);
  if (first.kind != Step::Kind::kVector || plan.blocked.contains(input) || second.inputs[0].offset != 0 ||
      !is_dense(second.inputs[0]) || (dims.back().is_constant() && dims.back().constant() < kLeastFrameWidth))
    return std::nullopt;
  return PixelMatcher(*first.program).match(dims);
}

// Its place in a Normalization.
int place_in_pass(Opcode opcode) { return opcode == Opcode::kMul ? 0 : (opcode == Opcode::kDiv ? 2 : 1); }

}  // namespace

bool PixelPrologue::matches(const Plan& plan, const Step& first, const Step& second) {
  return match_pixels(plan, first, second).has_value();
}

PixelPrologue::PixelPrologue(const PreparedStep& step, const BindContext& context) {
  const PixelProgram found = match_pixels(step.plan, *step.step.producer, step.step).value();
  const dvm::Program& program = *step.step.producer->program;
  const auto bind = [&](const dvm::Instruction& source) -> Operand {
    if (source.opcode == Opcode::kFull) return {.number = static_cast<float>(source.immediate)};
    const dvm::Address& address = program.addresses[source.address];
    const auto bytes = [&](const Dim& elements) {
      return elements.evaluate(context.symbols) * byte_size(source.dtype, 1);
    };
    const auto stride = [&](int axis) { return axis < 0 ? 0 : bytes(address.strides[axis]); };
    return {address.buffer, bytes(address.offset), stride(found.item_axis), stride(found.channel_axis)};
  };
  const dvm::Instruction& load = program.code[found.load];
  image_ = bind(load);
  element_bytes_ = byte_size(load.dtype, 1);
  lanes_ = found.lanes;
  first_pass_ = pixel_line(step.isa, load.dtype);
  later_pass_ = pixel_line(step.isa, DType::kF32);
  int pass = 0;
  for (const auto& [opcode, operand] : found.terms) {
    if (!terms_.empty() && place_in_pass(opcode) <= place_in_pass(terms_.back().opcode)) ++pass;
    terms_.push_back({opcode, pass, bind(program.code[operand])});
  }
}

const std::byte* PixelPrologue::Operand::at(std::byte* const* buffers, int64_t item, int64_t channel) const {
  if (buffer == kNoValue) return reinterpret_cast<const std::byte*>(&number);
  return buffers[buffer] + (offset + item * item_stride + channel * channel_stride);
}

void PixelPrologue::pad_rows(std::byte* const* buffers, const PaddedImage& image, int64_t item, int64_t plane,
                             Range rows, float* padded) const {
  const auto channel_in = [&](int64_t lane) { return plane + (reverses_lanes() ? lanes_ - 1 - lane : lane); };
  const int pass_count = terms_.empty() ? 1 : terms_.back().pass + 1;
  const int64_t period = lanes_ * Normalization::kMostLanes;
  std::array<Normalization, kMostPixelTerms> passes;
  for (Normalization& pass : std::span(passes).first(pass_count)) {
    pass.period = period;
    pass.divides = false;
    // These change no number.
    std::fill_n(pass.scales, period, 1.0F);
    std::fill_n(pass.shifts, period, -0.0F);
  }
  for (const auto& [opcode, index, operand] : terms_) {
    Normalization& pass = passes[index];
    pass.divides = opcode == Opcode::kDiv;
    float* list = pass.divides ? pass.divisors : (opcode == Opcode::kMul ? pass.scales : pass.shifts);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const float number = *reinterpret_cast<const float*>(operand.at(buffers, item, channel_in(lane)));
      for (int64_t i = lane; i < period; i += lanes_) list[i] = opcode == Opcode::kSub ? -number : number;
    }
  }
  const std::byte* source = image_.at(buffers, item, channel_in(0));
  image.compute_rows(rows.begin, rows.size(), padded, [&](int64_t first, int64_t floats, float* to) {
    first_pass_(source + first * element_bytes_, floats, passes[0], to);
    for (int pass = 1; pass < pass_count; ++pass)
      later_pass_(reinterpret_cast<const std::byte*>(to), floats, passes[pass], to);
  });
}

}  // namespace npurt::cpu
