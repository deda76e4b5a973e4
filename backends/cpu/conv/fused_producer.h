// A pointwise convolution that another kernel runs, a piece of one blocked plane at a time, into its own
// scratch.
// A result that the caches hold anyway is quicker computed whole, into the workspace.
#pragma once

#include <optional>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels.h"

namespace npurt::cpu {

class FusedProducer {
 public:
  FusedProducer(const PreparedStep& step, const BindContext& context);

  int64_t flops() const { return gemm_->flops(); }
  bool is_piecewise() const { return is_piecewise_; }
  int64_t workspace_bytes() const;
  // For pieces of up to `pixels`.
  int64_t scratch_bytes(int64_t pixels) const;

  // Unless it is piecewise.
  const float* compute_whole(const RunContext& context) const;

  // Once for each task, before its first piece.
  void begin(std::byte* const* buffers, std::byte* scratch) const;
  // Returns where the plane would start if all of it were there.
  const float* compute(int64_t image, int64_t block, int64_t first_pixel, int64_t pixels,
                       std::byte* scratch) const;

 private:
  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  ValueId result_;
  int64_t buffer_count_;
  int64_t table_bytes_;
  int64_t plane_pixels_;
  int64_t blocks_;
  int64_t result_bytes_;
  bool is_piecewise_;
  std::optional<Epilogue> epilogue_;
  std::optional<Gemm> gemm_;
};

}  // namespace npurt::cpu
