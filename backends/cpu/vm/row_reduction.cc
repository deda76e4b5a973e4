#include "backends/cpu/vm/row_reduction.h"

#include "base/checked.h"

namespace npurt::cpu {
namespace {

// In double, so that equal means give just that mean.
void merge_block_means(const float* means, int64_t rows, int64_t length, float* out) {
  const int64_t last = (length - 1) / kBlockTerms;
  const double share = 1 / static_cast<double>(length);
  for (int64_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (int64_t block = 0; block < last; ++block) sum += means[block * rows + row];
    const double rest = static_cast<double>(length - last * kBlockTerms) * means[last * rows + row];
    out[row] = static_cast<float>((sum * kBlockTerms + rest) * share);
  }
}

}  // namespace

RowReduction::RowReduction(dvm::Opcode opcode, DType dtype, SumOf sum, Isa isa)
    : of_terms_(is_float(dtype) ? float_reduction(opcode, sum, isa) : integer_reduction(opcode, dtype, isa)),
      of_totals_(is_float(dtype) ? float_reduction(opcode, SumOf::kTerms, isa) : of_terms_),
      element_bytes_(dtype_bits(dtype) / 8),
      is_mean_(opcode == dvm::Opcode::kReduceMean),
      totals_are_means_(sum == SumOf::kDifferences) {}

int64_t RowReduction::totals_for(int64_t length) {
  const int64_t blocks = ceil_div(length, kBlockTerms);
  return blocks + (blocks > kBlockTerms ? totals_for(blocks) : 0);
}

void RowReduction::reduce(const Terms& terms, std::byte* totals, std::byte* out) const {
  if (terms.length <= kBlockTerms) return of_terms_(terms, out, divisor(terms.length));
  add_chunk(terms, 0, totals);
  finish(terms.rows, terms.length, totals, out);
}

void RowReduction::add_chunk(const Terms& terms, int64_t first, std::byte* totals) const {
  of_terms_(terms, totals + first / kBlockTerms * terms.rows * element_bytes_, 1);
}

void RowReduction::finish(int64_t rows, int64_t length, std::byte* totals, std::byte* out) const {
  if (totals_are_means_)
    return merge_block_means(reinterpret_cast<float*>(totals), rows, length, reinterpret_cast<float*>(out));
  int64_t count = ceil_div(length, kBlockTerms);
  for (; count > kBlockTerms; count = ceil_div(count, kBlockTerms)) {
    std::byte* next = totals + count * rows * element_bytes_;
    of_totals_({totals, rows, 1, count, rows}, next, 1);
    totals = next;
  }
  of_totals_({totals, rows, 1, count, rows}, out, divisor(length));
}

}  // namespace npurt::cpu
