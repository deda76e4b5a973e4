// Non-maximum suppression, and the SSD detectors' post-processing. Their results have fixed sizes, with zeros
// behind the boxes that are found.
#include <flatbuffers/flexbuffers.h>

#include <cmath>
#include <limits>

#include "formats/element.h"
#include "graph/compose/rearrange.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// So that "above" means "at least".
float just_below(double number) { return std::nextafter(static_cast<float>(number), -kInfinity); }

// The core op's rows, of which the first `count` are found and the rest are zeros.
struct Selection {
  ValueId classes;
  ValueId boxes;
  ValueId count;
};

// `scores` is [classes, boxes]. A box needs more than `least_score`, and is hidden by more than
// `most_overlap`.
Selection suppress(Lowering& node, ValueId boxes, ValueId scores, ValueId most, ValueId most_overlap,
                   ValueId least_score) {
  const std::vector<ValueId> found = node.add_multi(
      "NonMaxSuppression",
      {node.unsqueeze(boxes, {0}), node.unsqueeze(scores, {0}), most, most_overlap, least_score}, {}, 2);
  const auto column = [&](int64_t index) {
    return node.squeeze(node.slice(found[0], 1, index, index + 1), {1});
  };
  return {column(1), column(2), found[1]};
}

// The first `count` rows, and then zeros up to `length` (a list of one).
ValueId filled_up(Lowering& node, ValueId rows, ValueId count, ValueId length) {
  const ValueId is_found = node.add("Less", {positions(node, rows, 0), count});
  const ValueId cleared = node.add("Where", {is_found, rows, node.scalar_like(rows, 0)});
  const ValueId pads = node.concat({node.list({0}), node.add("Sub", {length, node.size_list(rows, 0)})});
  return node.add("Pad", {cleared, pads, kNoValue, node.list({0})});
}

void lower_non_max_suppression(Lowering& node) {
  const auto number = [&](int input) {
    const std::optional<double> known = node.known_real(node.input(input));
    if (!known) node.refuse("input {} must be a constant", input);
    return *known;
  };
  const bool gives_scores = node.op().ends_with("V5");
  if (gives_scores && number(5) != 0)
    node.refuse("soft suppression is not supported; export it with a sigma of 0");
  const ValueId most = node.reshape_to(node.indices(2), {1});
  const ValueId scores = node.real(1);
  const Selection kept = suppress(node, node.real(0), node.unsqueeze(scores, {0}), most,
                                  node.scalar(DType::kF32, just_below(number(3))), node.input(4));
  node.set_output(0, filled_up(node, kept.boxes, kept.count, most));
  if (gives_scores)
    node.set_output(1, filled_up(node, node.add("Gather", {scores, kept.boxes}), kept.count, most));
  node.set_output(gives_scores ? 2 : 1, kept.count);
}

class DetectorOptions {
 public:
  explicit DetectorOptions(Lowering& node) : node_(node) {
    // The copy is aligned, as the verifier wants it.
    const std::span<const std::byte> saved = node.reader().custom_options(node.saved());
    node.reader().spend(std::ssize(saved));
    bytes_ = Tensor::copy_of(DType::kU8, {std::ssize(saved)}, saved);
    node.require(saved.size() >= 3 && flexbuffers::VerifyBuffer(bytes_.as<uint8_t>(), saved.size()),
                 "its options are damaged");
  }

  double real(const char* name, std::optional<double> fallback = {}) const {
    const flexbuffers::Reference value =
        flexbuffers::GetRoot(bytes_.as<uint8_t>(), bytes_.count()).AsMap()[name];
    node_.require(value.IsNumeric() || value.IsBool() || fallback, "the option '{}' is missing", name);
    return value.IsNumeric() || value.IsBool() ? value.AsDouble() : fallback.value_or(0);
  }
  int64_t count(const char* name, std::optional<double> fallback = {}) const {
    const double number = real(name, fallback);
    node_.require(number >= 1 && number <= 1 << 24, "the option '{}' is out of range", name);
    return static_cast<int64_t>(number);
  }

 private:
  Lowering& node_;
  Tensor bytes_;
};

// Anchors are a centre and a size, with y before x. An encoding moves the centre and scales the size.
ValueId decode_boxes(Lowering& node, const DetectorOptions& options) {
  const ValueId encodings = node.squeeze(node.real(0), {0});
  const ValueId anchors = node.real(2);
  const auto scaled_pair = [&](int64_t first, const char* y, const char* x) {
    const Tensor scales = from_doubles(DType::kF32, {2}, {options.real(y), options.real(x)});
    return node.add("Div", {node.slice(encodings, 1, first, first + 2), node.constant(scales)});
  };
  const ValueId sizes = node.slice(anchors, 1, 2, 4);
  const ValueId centres = node.add(
      "Add", {node.add("Mul", {scaled_pair(0, "y_scale", "x_scale"), sizes}), node.slice(anchors, 1, 0, 2)});
  const ValueId halves = node.with_scalar(
      "Mul", node.add("Mul", {node.add("Exp", {scaled_pair(2, "h_scale", "w_scale")}), sizes}), 0.5);
  return node.concat({node.add("Sub", {centres, halves}), node.add("Add", {centres, halves})}, 1);
}

// A row for each box that is found, with a column for each of its classes.
struct Detections {
  ValueId boxes;
  ValueId classes;
  ValueId scores;
  ValueId count;
};

std::vector<ValueId> best_of(Lowering& node, ValueId scores, int64_t count) {
  const ValueId most = node.with_scalar("Min", node.size_list(scores, -1), static_cast<double>(count));
  return node.add_multi("TopK", {scores, most}, {{"axis", int64_t{-1}}}, 2);
}

// `scores` is [boxes, classes]. The regular way suppresses within each class and then takes the best of all;
// the fast way suppresses once, by each box's best score.
Detections detect(Lowering& node, const DetectorOptions& options, ValueId boxes, ValueId scores) {
  const int64_t most = options.count("max_detections");
  const auto select = [&](ValueId by_class, int64_t limit) {
    return suppress(node, boxes, by_class, node.list({limit}),
                    node.scalar(DType::kF32, options.real("nms_iou_threshold")),
                    node.scalar(DType::kF32, just_below(options.real("nms_score_threshold"))));
  };
  const auto rows = [&](ValueId table, ValueId indices) { return node.add("Gather", {table, indices}); };
  if (options.real("use_regular_nms", 0) == 0) {
    const Selection kept = select(node.unsqueeze(node.reduce("ReduceMax", scores, {1}, false), {0}), most);
    const std::vector<ValueId> best =
        best_of(node, rows(scores, kept.boxes), options.count("max_classes_per_detection"));
    return {kept.boxes, best[1], best[0], kept.count};
  }
  const Selection kept = select(node.transpose(scores, {1, 0}), options.count("detections_per_class", 100));
  const ValueId places = node.add("Add", {node.add("Mul", {kept.boxes, node.size(scores, 1)}), kept.classes});
  const ValueId is_found = node.add("Less", {positions(node, places, 0), kept.count});
  const ValueId found = node.add(
      "Where", {is_found, rows(node.reshape_to(scores, {-1}), places), node.scalar(DType::kF32, -kInfinity)});
  const std::vector<ValueId> best = best_of(node, found, most);
  return {rows(kept.boxes, best[1]), node.unsqueeze(rows(kept.classes, best[1]), {1}),
          node.unsqueeze(best[0], {1}), node.with_scalar("Min", kept.count, static_cast<double>(most))};
}

void lower_detection_post_process(Lowering& node) {
  const DetectorOptions options(node);
  const ValueId boxes = decode_boxes(node, options);
  // The background, if there is one, comes first.
  const ValueId scores =
      node.slice(node.squeeze(node.real(1), {0}), 1, -options.count("num_classes"), kToEnd);
  const Detections found = detect(node, options, boxes, scores);
  const int64_t most = options.count("max_detections");
  const int64_t places = options.count("max_classes_per_detection");
  const int64_t width = options.real("use_regular_nms", 0) == 0 ? places : 1;
  const auto laid_out = [&](ValueId table, const Shape& sizes) {
    const ValueId pads =
        node.concat({node.list({0}), node.add("Sub", {node.list({width}), node.size_list(table, 1)})});
    const ValueId wide = node.add("Pad", {node.cast(table, DType::kF32), pads, kNoValue, node.list({1})});
    return node.reshape_to(filled_up(node, wide, found.count, node.list({most * places / width})), sizes);
  };
  const ValueId for_each_class =
      node.add("Expand", {node.unsqueeze(found.boxes, {1}), node.shape(found.classes)});
  node.set_output(0, laid_out(node.add("Gather", {boxes, for_each_class}), {1, most * places, 4}));
  node.set_output(1, laid_out(found.classes, {1, most * places}));
  node.set_output(2, laid_out(found.scores, {1, most * places}));
  node.set_output(3, node.reshape_to(node.cast(found.count, DType::kF32), {1}));
}

}  // namespace

std::vector<LoweringDef> detection_lowerings() {
  return {
      {"CUSTOM TFLite_Detection_PostProcess", lower_detection_post_process},
      {.op = "NON_MAX_SUPPRESSION_V4",
       .lower = lower_non_max_suppression,
       .limits = "A constant threshold of overlap."},
      {.op = "NON_MAX_SUPPRESSION_V5",
       .lower = lower_non_max_suppression,
       .limits = "A constant threshold of overlap, and no soft suppression."},
  };
}

}  // namespace npurt::tflite
