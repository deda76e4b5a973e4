// A step that another kernel runs, a piece of one blocked plane at a time, into its own scratch.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// Of a Conv on two axes.
bool is_pointwise(const Node& node);

// The producer's result has no buffer. It runs on a table of buffers in which the result's lies so that the
// piece in hand falls where it is wanted.
class ProducerLink {
 public:
  // Whether `second` reads all that `first` computes, as it lies.
  static bool is_whole(const Plan& plan, const Step& first, const Step& second);

  ProducerLink(const PreparedStep& producer, const Shape& result);

  int64_t table_bytes() const { return table_bytes_; }
  void begin(std::byte* const* buffers, std::byte* table) const;
  // After that. `plane` is where this plane would start if all of it were there.
  std::byte* const* redirect(std::byte* table, int64_t item, int64_t block, float* plane) const;

 private:
  std::vector<ValueId> reads_;
  ValueId result_;
  int64_t table_bytes_;
  int64_t blocks_;
  int64_t plane_floats_;
};

// A pointwise convolution as such a step. On one thread, a result that the caches hold anyway is quicker
// computed whole, into the workspace.
class FusedProducer {
 public:
  FusedProducer(const PreparedStep& step, const BindContext& context, bool prefers_pieces);

  int64_t flops() const { return gemm_->flops(); }
  bool is_piecewise() const { return is_piecewise_; }
  int64_t workspace_bytes() const;
  // For pieces of up to `pixels`.
  int64_t scratch_bytes(int64_t pixels) const;

  // Unless it is piecewise.
  const float* compute_whole(const RunContext& context) const;

  // Returns where the plane would start if all of it were there.
  const float* compute(int64_t image, int64_t block, int64_t first_pixel, int64_t pixels,
                       std::byte* const* buffers, std::byte* scratch) const;

 private:
  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  ProducerLink link_;
  int64_t result_bytes_;
  bool is_piecewise_;
  std::optional<Epilogue> epilogue_;
  std::optional<Gemm> gemm_;
};

}  // namespace npurt::cpu
