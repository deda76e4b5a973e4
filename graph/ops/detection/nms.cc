// NonMaxSuppression, with ONNX's operands -> rows of (batch item, class, box) padded with zeros, and their
// count.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

constexpr int kLimit = 2;
constexpr int kOverlap = 3;
constexpr int kLeastScore = 4;

// Of one class. A run clears all of the padding, so it is no longer than a constant limit allows.
Dim most_kept(const RuleContext& context, const Dim& boxes) {
  constexpr int64_t kFewBoxes = 1024;
  const Value* limit = context.has(kLimit) ? &context.value(kLimit) : nullptr;
  if (limit == nullptr || !limit->constant || !limit->contents || limit->contents->size() != 1) return boxes;
  const int64_t most = std::max<int64_t>((*limit->contents)[0].constant(), 1);
  return most < (boxes.is_constant() ? boxes.constant() : kFewBoxes) ? Dim(most) : boxes;
}

void nms_rule(RuleContext& context) {
  context.set_dtype(0, DType::kI64);
  context.set_dtype(1, DType::kI64);
  context.set_rank(0, 2);
  context.set_dims(1, {});
  require_floats(context, {0, 1});
  const Dims scores = dims_of_rank(context, 1, "the scores", 3);
  require_dims(context, 0, "the boxes", {scores[0], scores[2], 4});
  for (const int input : {kLimit, kOverlap, kLeastScore}) {
    context.require(!context.has(input) || context.env().expect_at_least(1, product(context.dims(input))),
                    "input {} must be a single number", input);
  }
  context.set_dims(0, {scores[0] * scores[1] * most_kept(context, scores[2]), 3});
}

std::optional<double> setting(const ReferenceArgs& args, int input) {
  if (!args.has(input) || args.inputs[input].count() == 0) return std::nullopt;
  return load_double(args.inputs[input].dtype, args.inputs[input].data, 0);
}

// In float32 like the threshold, which an overlap may equal exactly.
struct Box {
  std::array<float, 2> low, high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

std::vector<Box> read_boxes(const ReferenceArgs& args) {
  const bool centred = args.attributes.integer("center_point_box") != 0;
  const std::vector<double> numbers = to_doubles(args.inputs[0]);
  std::vector<Box> boxes(numbers.size() / 4);
  for (size_t i = 0; i < boxes.size(); ++i) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const auto a = static_cast<float>(numbers[4 * i + axis]);
      const auto b = static_cast<float>(numbers[4 * i + 2 + axis]);
      boxes[i].low[axis] = centred ? a - b / 2 : std::min(a, b);
      boxes[i].high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }
  return boxes;
}

float intersection_over_union(const Box& a, const Box& b) {
  float shared = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    shared *= std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.0F);
  }
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

// Of one class in one batch item, the best first.
std::vector<int64_t> select_boxes(const ReferenceArgs& args, const Box* boxes,
                                  std::span<const double> scores) {
  const double limit = setting(args, kLimit).value_or(0);
  const double overlap = setting(args, kOverlap).value_or(0);
  const std::optional<double> least = setting(args, kLeastScore);
  std::vector<int64_t> candidates;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (least ? scores[i] > *least : !std::isnan(scores[i])) candidates.push_back(i);
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  std::vector<int64_t> selected;
  for (const int64_t candidate : candidates) {
    poll_stop();
    if (static_cast<double>(selected.size()) >= limit) break;
    const auto hides = [&](int64_t kept) {
      return intersection_over_union(boxes[kept], boxes[candidate]) > overlap;
    };
    if (std::none_of(selected.begin(), selected.end(), hides)) selected.push_back(candidate);
  }
  return selected;
}

void nms_reference(const ReferenceArgs& args) {
  const std::vector<Box> boxes = read_boxes(args);
  const std::vector<double> scores = to_doubles(args.inputs[1]);
  const int64_t classes = args.inputs[1].shape[1];
  const int64_t length = args.inputs[1].shape[2];
  fill_zeros(args.outputs[0]);
  int64_t count = 0;
  for (int64_t row = 0; row * length < std::ssize(scores); ++row) {
    const int64_t item = row / classes;
    for (const int64_t box :
         select_boxes(args, &boxes[item * length], std::span(scores).subspan(row * length, length))) {
      std::ranges::copy(std::array{item, row % classes, box}, args.outputs[0].as<int64_t>() + 3 * count++);
    }
  }
  *args.outputs[1].as<int64_t>() = count;
}

}  // namespace

std::vector<OpDef> nms_ops() {
  return {
      {.name = "NonMaxSuppression",
       .min_inputs = 2,
       .max_inputs = 5,
       .outputs = 2,
       .defaults = {{"center_point_box", int64_t{0}}},
       .rule = nms_rule,
       .reference = nms_reference},
  };
}

}  // namespace npurt
