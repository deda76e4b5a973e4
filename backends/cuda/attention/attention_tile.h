// What the attention kernels share: a block's place in the problem, and a row's running softmax.
#pragma once

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/gpu/intrinsics.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

// One head's matrix of an operand.
class HeadMatrix {
 public:
  __device__ HeadMatrix(const AttentionProblem::Matrices& all, int item, int head)
      : all_(all),
        data_(all.data +
              (item * all.strides[0] + head / all.sharing * all.strides[1]) * simt::bytes_of(all.type)) {}

  NPURT_SIMT char* at(int row, int column) const {
    return data_ + (row * all_.strides[2] + column * all_.strides[3]) * simt::bytes_of(all_.type);
  }
  NPURT_SIMT float get(int row, int column) const {
    const Word word = simt::load_element(all_.type, at(row, column));
    return all_.type == Type::kI8 ? static_cast<float>(static_cast<int>(word)) : simt::as_float(word);
  }

 private:
  const AttentionProblem::Matrices& all_;
  char* data_;
};

// The problem as one item sees it.
NPURT_SIMT AttentionProblem without_padding(AttentionProblem problem, int item) {
  const Long padding = problem.padding != nullptr ? __ldcg(problem.padding + item) : 0;
  problem.keys -= static_cast<int>(padding);
  if (problem.ends_with_keys) problem.last_key -= padding;
  problem.mask.data += padding * problem.mask.strides[3] * simt::bytes_of(problem.mask.type);
  return problem;
}

// A block takes `kQueries` of one head.
template <int kQueries>
struct QueryTile {
  static Long count(const AttentionProblem& problem) {
    return Long{problem.batch} * problem.heads * ((problem.queries + kQueries - 1) / kQueries);
  }

  __device__ explicit QueryTile(const AttentionProblem& problem) {
    const unsigned tiles = (problem.queries + kQueries - 1) / kQueries;
    // Under a causal mask the last queries take longest, so they start first.
    first = (tiles - 1 - blockIdx.x % tiles) * kQueries;
    head = blockIdx.x / tiles % problem.heads;
    item = blockIdx.x / tiles / problem.heads;
    keys = static_cast<int>(max(Long{0}, min(Long{problem.keys}, problem.last_key + first + kQueries)));
  }

  int first;
  int head;
  int item;
  int keys;  // That any of them sees.
};

NPURT_SIMT bool sees(const AttentionProblem& problem, int query, int key) {
  return key < problem.keys && key <= problem.last_key + query;
}

NPURT_SIMT float masked_score(const AttentionProblem& problem, float product, float addend) {
  return problem.mask_selects && addend == -INFINITY ? addend : fmaf(problem.scale, product, addend);
}

// For x <= 0, to about 2^-22 of the largest weight.
NPURT_SIMT float exponential(float x) { return fast_exp2(x * 1.44269504F); }

// A NaN passes the maximum by and reaches the sum.
class RunningSoftmax {
 public:
  // Returns the factor for what was summed before.
  NPURT_SIMT float raise(float tile_maximum) {
    const float before = maximum_;
    maximum_ = fmaxf(maximum_, tile_maximum);
    shift_ = maximum_ == -INFINITY ? 0 : maximum_;
    const float factor = exponential(before - shift_);
    sum *= factor;
    return factor;
  }

  NPURT_SIMT float weight(float score) {
    const float result = exponential(score - shift_);
    sum += result;
    return result;
  }

  // Takes in another's sum, after raise() by its maximum. Returns the factor for what that has summed.
  NPURT_SIMT float add_sum(float other_maximum, float other_sum) {
    const float factor = exponential(other_maximum - shift_);
    sum = fmaf(factor, other_sum, sum);
    return factor;
  }

  NPURT_SIMT float maximum() const { return maximum_; }

  // Whether the query's result is zeros, as ZeroRows in graph/ops/nn/attention.h decides it. `sum` must be
  // the whole row's by now.
  NPURT_SIMT bool gives_zeros(const AttentionProblem& problem, const HeadMatrix& mask, int query) const {
    if (!problem.zero_empty_rows || sum > 0) return false;
    if (sum == 0 || !problem.keep_nan || query >= problem.queries) return true;
    for (int key = 0; sees(problem, query, key); ++key) {
      if (problem.mask.data == nullptr || mask.get(query, key) != -INFINITY) return false;
    }
    return true;
  }

  NPURT_SIMT float normalised(float value, bool is_zero) const { return is_zero ? 0 : value * (1 / sum); }

  float sum = 0;  // Of this thread's weights.

 private:
  float maximum_ = -INFINITY;
  float shift_ = 0;
};

}  // namespace npurt::cuda
