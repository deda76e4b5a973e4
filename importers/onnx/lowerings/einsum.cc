// Einsum, as transposes, sums and matrix products of the operands from left to right.
#include <algorithm>
#include <cctype>
#include <numeric>

#include "graph/compose/along_axes.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

// One for each axis: a letter, or a negative number for an ellipsis's axis, -1 being its last.
using Labels = std::vector<int>;

struct Term {
  ValueId value;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

bool contains(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels join(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Labels those_in(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return !contains(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return contains(others, label); });
  return labels;
}

Shape axes_of(const Term& term, const Labels& labels) {
  Shape axes;
  for (const int label : labels) axes.push_back(std::ranges::find(term.labels, label) - term.labels.begin());
  return axes;
}

Labels parse_labels(const Lowering& node, std::string_view text, int ellipsis_rank) {
  const size_t ellipsis = text.find(kEllipsis);
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      for (int label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
      continue;
    }
    const auto letter = static_cast<unsigned char>(text[i]);
    node.require(std::isalpha(letter) != 0, "the term '{}' may hold only letters and one ellipsis", text);
    labels.push_back(letter);
  }
  return labels;
}

std::vector<std::string_view> split_terms(const Lowering& node, std::string_view text) {
  node.require(std::ranges::count(text, ',') + 1 == node.input_count(), "the equation does not have {} terms",
               node.input_count());
  std::vector<std::string_view> terms;
  while (std::ssize(terms) < node.input_count()) {
    terms.push_back(text.substr(0, text.find(',')));
    text.remove_prefix(std::min(terms.back().size() + 1, text.size()));
  }
  return terms;
}

bool has_ellipsis(std::string_view term) { return term.find(kEllipsis) != std::string_view::npos; }

// The sizes of an operand's axes before its ellipsis, within it and after it. The outer two lists have known
// lengths, whatever the rank.
struct SizesAround {
  SizesAround(Lowering& node, ValueId value, std::string_view term) {
    const auto leading = static_cast<int64_t>(term.find(kEllipsis));
    const int64_t trailing = std::ssize(term) - leading - std::ssize(kEllipsis);
    const auto sizes_of = [&](int64_t first, int64_t count) {
      Shape axes(count);
      std::iota(axes.begin(), axes.end(), first);
      return node.add("Gather", {node.shape(value), node.list(axes)});
    };
    before = sizes_of(0, leading);
    within = node.shape(value, leading, trailing == 0 ? kToEnd : -trailing);
    after = sizes_of(-trailing, trailing);
  }

  ValueId with(Lowering& node, ValueId middle) const { return node.concat({before, middle, after}); }

  ValueId before, within, after;
};

// Where an ellipsis has an open number of axes, all are broadcast and then merged into one axis each. Gives
// the sizes that this axis stands for; kNoValue where the ranks are known.
ValueId merge_ellipses(Lowering& node, const std::vector<std::string_view>& texts,
                       std::vector<ValueId>& values) {
  std::vector<size_t> having;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (has_ellipsis(texts[i])) having.push_back(i);
  }
  if (std::ranges::all_of(having, [&](size_t i) { return node.known_rank(values[i]).has_value(); }))
    return kNoValue;
  ValueId grid = node.scalar(DType::kF32, 0);
  for (const size_t i : having)
    grid = node.add("Expand", {grid, SizesAround(node, values[i], texts[i]).within});
  const ValueId common = node.shape(grid);
  const ValueId count = node.reshape_to(node.reduce("ReduceProd", common, {0}, true), {1});
  for (const size_t i : having) {
    const SizesAround sizes(node, values[i], texts[i]);
    const ValueId lacking = node.add("Sub", {node.shape(common), node.shape(sizes.within)});
    const ValueId padded = node.concat({node.add("Expand", {node.index(1), lacking}), sizes.within});
    const ValueId whole =
        node.add("Expand", {node.reshape(values[i], sizes.with(node, padded)), sizes.with(node, common)});
    values[i] = node.reshape(whole, sizes.with(node, count));
  }
  return common;
}

Term parse_operand(Lowering& node, std::string_view text, ValueId value) {
  const int letters = static_cast<int>(parse_labels(node, text, 0).size());
  const int rank = has_ellipsis(text) ? node.rank(value) : node.known_rank(value).value_or(letters);
  Term term{value, parse_labels(node, text, rank - letters)};
  node.require(std::ssize(term.labels) == rank, "the term '{}' does not fit rank {}", text, rank);
  return term;
}

// Without an explicit one: the ellipsis, then the letters that occur once, in order.
Labels result_labels(const Lowering& node, const std::vector<Term>& terms,
                     std::optional<std::string_view> text) {
  Labels all;
  for (const Term& term : terms) all = join({all, term.labels});
  std::ranges::sort(all);
  const int ellipsis_rank = all.empty() ? 0 : std::max(-all.front(), 0);
  Labels result = parse_labels(node, text.value_or(kEllipsis), ellipsis_rank);
  for (const int label : text ? Labels() : all) {
    if (label >= 0 && std::ranges::count(all, label) == 1) result.push_back(label);
  }
  for (const int label : result) {
    node.require(contains(all, label) && std::ranges::count(result, label) == 1,
                 "the result's '{}' is repeated or in no operand", static_cast<char>(label));
  }
  return result;
}

ValueId permute(Lowering& node, ValueId value, const Shape& order) {
  return std::ranges::is_sorted(order) ? value : node.transpose(value, order);
}

ValueId arrange(Lowering& node, const Term& term, const Labels& labels) {
  return permute(node, term.value, axes_of(term, labels));
}

// The diagonal of two axes of size n is every (n + 1)th element once they are merged.
Term take_diagonals(Lowering& node, const Term& term) {
  const auto repeated = std::ranges::find_if(
      term.labels, [&](int label) { return std::ranges::count(term.labels, label) > 1; });
  if (repeated == term.labels.end()) return term;
  const int64_t first = repeated - term.labels.begin();
  const int64_t second = std::find(repeated + 1, term.labels.end(), *repeated) - term.labels.begin();
  Shape order;
  Labels labels;
  for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
    if (axis == first || axis == second) continue;
    order.push_back(axis);
    labels.push_back(term.labels[axis]);
  }
  order.insert(order.end(), {first, second});
  labels.push_back(*repeated);
  const ValueId square = permute(node, term.value, order);
  const ValueId size = node.size_list(square, -1);
  const ValueId area = node.add("Mul", {size, size});
  const ValueId flat = node.reshape(square, node.concat({node.shape(square, 0, -2), area}));
  const ValueId diagonal =
      node.add("Slice", {flat, node.list({0}), area, node.list({-1}), node.with_scalar("Add", size, 1)});
  return take_diagonals(node, {diagonal, labels});
}

Term sum_all_but(Lowering& node, const Term& term, const Labels& kept) {
  const Labels summed = without(term.labels, kept);
  if (summed.empty()) return term;
  return {node.reduce("ReduceSum", term.value, axes_of(term, summed), false), those_in(term.labels, kept)};
}

// Stretches those of the `shared` axes that have size 1 in `term` only.
Term broadcast_to(Lowering& node, const Term& term, const Term& other, const Labels& shared) {
  std::vector<ValueId> sizes;
  bool may_differ = false;
  for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
    const int64_t other_axis = axes_of(other, {term.labels[axis]})[0];
    const bool stretches = contains(shared, term.labels[axis]) &&
                           node.known_size(term.value, axis).value_or(1) == 1 &&
                           !same_size(node, term.value, axis, other.value, other_axis);
    sizes.push_back(stretches ? node.size_list(other.value, other_axis) : node.list({1}));
    may_differ |= stretches;
  }
  return may_differ ? Term{node.add("Expand", {term.value, node.concat(sizes)}), term.labels} : term;
}

// `value` has `batch` axes, then `rows` axes, then the columns' axes.
ValueId as_matrices(Lowering& node, ValueId value, int64_t batch, int64_t rows, int64_t columns) {
  if (rows == 1 && columns == 1) return value;
  const int64_t split = batch + rows;
  return node.reshape(value, node.concat({node.shape(value, 0, batch), merged_size(node, value, batch, split),
                                          merged_size(node, value, split, split + columns)}));
}

// Sums over every label that is not `needed` later.
Term contract(Lowering& node, Term left, Term right, const Labels& needed) {
  left = sum_all_but(node, left, join({needed, right.labels}));
  right = sum_all_but(node, right, join({needed, left.labels}));
  const Labels shared = those_in(left.labels, right.labels);
  const Labels batch = those_in(shared, needed);
  const Labels depth = without(shared, needed);
  const Labels rows = without(left.labels, shared);
  const Labels columns = without(right.labels, shared);
  const int64_t leading = std::ssize(batch);

  const ValueId a = arrange(node, broadcast_to(node, left, right, depth), join({batch, rows, depth}));
  const ValueId b = arrange(node, broadcast_to(node, right, left, depth), join({batch, depth, columns}));
  ValueId product = node.add(depth.empty() ? "Mul" : "MatMul",
                             {as_matrices(node, a, leading, std::ssize(rows), std::ssize(depth)),
                              as_matrices(node, b, leading, std::ssize(depth), std::ssize(columns))});
  if (rows.size() != 1 || columns.size() != 1) {
    product = node.reshape(product, node.concat({node.shape(product, 0, leading),
                                                 node.shape(a, leading, leading + std::ssize(rows)),
                                                 node.shape(b, leading + std::ssize(depth))}));
  }
  return {product, join({batch, rows, columns})};
}

void lower_einsum(Lowering& node) {
  std::string text = node.text("equation");
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  const std::vector<std::string_view> texts = split_terms(node, equation.substr(0, arrow));
  std::vector<ValueId> values;
  for (int input = 0; input < node.input_count(); ++input) values.push_back(node.input(input));
  const ValueId merged_sizes = merge_ellipses(node, texts, values);
  std::vector<Term> terms;
  for (size_t i = 0; i < texts.size(); ++i) terms.push_back(parse_operand(node, texts[i], values[i]));
  const Labels wanted = result_labels(
      node, terms,
      arrow == std::string_view::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));

  Term result = take_diagonals(node, terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = wanted;
    for (size_t later = i + 1; later < terms.size(); ++later) needed = join({needed, terms[later].labels});
    result = contract(node, result, take_diagonals(node, terms[i]), needed);
  }
  const ValueId y = arrange(node, sum_all_but(node, result, wanted), wanted);
  if (merged_sizes == kNoValue || !contains(wanted, -1)) return node.result(y);
  const int64_t axis = std::ranges::find(wanted, -1) - wanted.begin();
  node.result(node.reshape(y, node.concat({node.shape(y, 0, axis), merged_sizes, node.shape(y, axis + 1)})));
}

}  // namespace

std::vector<LoweringDef> einsum_lowerings() { return {{"Einsum", "equation", lower_einsum}}; }

}  // namespace npurt::onnx
