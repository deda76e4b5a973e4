// What the domain's models share: rows of features in, and scores and labels out.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// Input 0 as [rows, features] in `dtype`. A vector is one row.
ValueId feature_rows(Lowering& node, DType dtype = DType::kF32);
// The same in float32, provided that a row has so many features.
ValueId feature_rows(Lowering& node, int64_t features);

ValueId float_list(Composer& graph, const std::vector<double>& numbers, DType dtype = DType::kF32);

// The products of each row of `x` with each of the `count` rows in `weights`.
ValueId dot_rows(Composer& graph, ValueId x, const std::vector<double>& weights, int64_t count);

enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform post_transform(const Lowering& node);
ValueId transformed(Composer& graph, ValueId scores, PostTransform transform);
// For a regressor. ONNX Runtime leaves a single score as it is, unless the transform is the probit.
ValueId transformed_targets(Composer& graph, ValueId scores, PostTransform transform);

// Two classes' scores from the one column s of the second: [1 - s, s] or else [-s, s], of which the logistic
// function always takes the latter. ONNX Runtime ignores a softmax here.
ValueId both_scores(Composer& graph, ValueId score, bool is_probability, PostTransform transform);

// The numbers that text_labels.h has put in place of an attribute's texts. Empty where it is left out.
Shape text_numbers(const Lowering& node, std::string_view attribute);
// Those of classlabels_strings, or else the attribute that lists integers.
Shape class_labels(const Lowering& node, std::string_view integer_attribute);

// For each row, the index of its first greatest score.
ValueId best_class(Composer& graph, ValueId scores);
// The same where an infinite feature can make some of the `classes` scores NaN. As in ONNX Runtime, only a
// greater score displaces an earlier one, so a NaN wins only for the first class.
ValueId best_linear_class(Composer& graph, ValueId scores, int64_t classes);
// For each row, 1 if its one score exceeds `threshold`, and else 0.
ValueId class_above(Composer& graph, ValueId score, double threshold);
ValueId labels_at(Composer& graph, const Shape& labels, ValueId classes);

}  // namespace npurt::onnx
