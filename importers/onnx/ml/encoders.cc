// LabelEncoder, CategoryMapper and OneHotEncoder. Their texts are numbers by now: see text_labels.h.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/ml/predictions.h"

namespace npurt::onnx {
namespace {

Tensor integer_vector(const Shape& numbers) { return from_ints(DType::kI64, {std::ssize(numbers)}, numbers); }

ValueId picked(Composer& graph, const Tensor& vector, const Shape& places) {
  const Tensor picks = Tensor::allocate(vector.dtype, {std::ssize(places)});
  for (int64_t i = 0; i < std::ssize(places); ++i) copy_elements(vector, places[i], picks, i, 1);
  return graph.constant(picks);
}

// The places of the distinct keys that are no NaN, by ascending key. Of equal ones the first counts.
template <typename Number>
Shape sorted_places(const std::vector<Number>& keys) {
  Shape places(keys.size());
  std::iota(places.begin(), places.end(), 0);
  std::erase_if(places, [&](int64_t place) { return std::isnan(keys[place]); });
  std::ranges::sort(places, {}, [&](int64_t place) { return std::pair(keys[place], place); });
  const auto same_key = [&](int64_t a, int64_t b) { return keys[a] == keys[b]; };
  places.erase(std::unique(places.begin(), places.end(), same_key), places.end());
  return places;
}

// The value of each element's key, by a binary search, or else the scalar `fallback`. From opset 4, a NaN is
// a key too.
ValueId mapped(Lowering& node, ValueId x, const Tensor& keys, const Tensor& values, ValueId fallback) {
  node.require(keys.count() == values.count(), "there are {} keys and {} values", keys.count(),
               values.count());
  node.require(node.dtype(x) == keys.dtype, "the input is {}, but the keys are {}", dtype_name(node.dtype(x)),
               dtype_name(keys.dtype));
  const std::vector<double> reals = to_doubles(keys);
  const auto nan = std::ranges::find_if(reals, [](double key) { return std::isnan(key); });
  if (nan != reals.end() && node.opset() >= 4) {
    const ValueId value = node.squeeze(picked(node, values, {nan - reals.begin()}), {0});
    fallback = node.add("Where", {node.add("IsNaN", {x}), value, fallback});
  }
  Shape places = is_float(keys.dtype) ? sorted_places(reals) : sorted_places(to_ints(keys));
  if (places.empty()) return node.add("Expand", {fallback, node.shape(x)});

  places.resize(std::bit_ceil(places.size()), int64_t{places.back()});
  const ValueId table = picked(node, keys, places);
  ValueId at = node.index(0);
  for (int64_t step = std::ssize(places) / 2; step > 0; step /= 2) {
    const ValueId next = node.add("Add", {at, node.index(step)});
    at = node.add("Where", {node.add("LessOrEqual", {node.add("Gather", {table, next}), x}), next, at});
  }
  const ValueId is_found = node.add("Equal", {node.add("Gather", {table, at}), x});
  return node.add("Where", {is_found, node.add("Gather", {picked(node, values, places), at}), fallback});
}

// Between texts and integers. Only a node that gives texts still has its default_string.
void lower_either_way(Lowering& node, Shape texts, Shape integers) {
  // Here the last of equal keys counts.
  std::ranges::reverse(texts);
  std::ranges::reverse(integers);
  const bool gives_texts = node.has_attribute("default_string");
  const ValueId fallback =
      node.index(gives_texts ? node.integer("default_string") : node.integer("default_int64", -1));
  node.result(mapped(node, node.input(0), integer_vector(gives_texts ? integers : texts),
                     integer_vector(gives_texts ? texts : integers), fallback));
}

void lower_category_mapper(Lowering& node) {
  lower_either_way(node, text_numbers(node, "cats_strings"), node.integers("cats_int64s"));
}

// `side` is "keys" or "values".
Tensor encoder_list(const Lowering& node, const std::string& side) {
  if (node.has_attribute(side + "_tensor")) return node.tensor(side + "_tensor");
  if (node.has_attribute(side + "_strings")) return integer_vector(text_numbers(node, side + "_strings"));
  if (node.has_attribute(side + "_int64s")) return integer_vector(node.integers(side + "_int64s"));
  node.require(node.has_attribute(side + "_floats"), "there are no {}", side);
  const std::vector<double> numbers = node.reals(side + "_floats");
  return from_doubles(DType::kF32, {std::ssize(numbers)}, numbers);
}

ValueId encoder_fallback(Lowering& node, DType dtype) {
  if (node.has_attribute("default_tensor")) {
    const Tensor given = node.tensor("default_tensor");
    node.require(given.count() == 1 && given.dtype == dtype, "default_tensor must be one {}",
                 dtype_name(dtype));
    return node.constant(Tensor::copy_of(dtype, {}, given.bytes()));
  }
  if (is_float(dtype)) return node.scalar(dtype, node.real("default_float", -0.0));
  const int64_t number =
      node.integer(node.has_attribute("default_string") ? "default_string" : "default_int64", -1);
  return node.constant(from_ints(dtype, {}, {number}));
}

void lower_label_encoder(Lowering& node) {
  if (node.has_attribute("classes_strings")) {
    const Shape texts = text_numbers(node, "classes_strings");
    Shape places(texts.size());
    std::iota(places.begin(), places.end(), 0);
    return lower_either_way(node, texts, places);
  }
  const Tensor keys = encoder_list(node, "keys");
  const Tensor values = encoder_list(node, "values");
  node.result(mapped(node, node.input(0), keys, values, encoder_fallback(node, values.dtype)));
}

void lower_one_hot_encoder(Lowering& node) {
  Shape categories = text_numbers(node, "cats_strings");
  if (categories.empty()) categories = node.integers("cats_int64s");
  node.require(!categories.empty(), "there are no categories");
  const ValueId x = node.input(0);
  ValueId is_hot =
      node.add("Equal", {node.unsqueeze(node.cast(x, DType::kI64), {-1}), node.list(categories)});
  // Of equal categories the last counts.
  std::set<int64_t> later;
  Shape counts(categories.size());
  for (size_t i = counts.size(); i-- > 0;) counts[i] = later.insert(categories[i]).second ? 1 : 0;
  if (later.size() < counts.size())
    is_hot = node.add("And", {is_hot, node.cast(node.list(counts), DType::kBool)});
  // A NaN would be cast to 0.
  if (is_float(node.dtype(x)))
    is_hot = node.add("And", {is_hot, node.unsqueeze(node.add("IsFinite", {x}), {-1})});
  const ValueId y = node.cast(is_hot, DType::kF32);
  if (node.flag("zeros", true)) return node.result(y);
  const ValueId is_known = node.with_scalar("Greater", node.reduce("ReduceMax", y, {-1}, false), 0);
  node.result(
      node.add("Expect", {y, is_known}, {{"message", std::string("an input is in none of the categories")}}));
}

}  // namespace

std::vector<LoweringDef> encoder_lowerings() {
  constexpr std::string_view kLimits = "Texts only as labels, and not from the model's inputs.";
  return {
      {"CategoryMapper", "cats_int64s cats_strings default_int64 default_string", lower_category_mapper,
       kLimits, kMlDomain},
      {"LabelEncoder",
       "classes_strings default_float default_int64 default_string default_tensor keys_floats keys_int64s "
       "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
       lower_label_encoder, kLimits, kMlDomain},
      {"OneHotEncoder", "cats_int64s cats_strings zeros", lower_one_hot_encoder, kLimits, kMlDomain},
  };
}

}  // namespace npurt::onnx
