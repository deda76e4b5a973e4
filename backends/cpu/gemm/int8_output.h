// What becomes of the int32 sums of a QuantMatMul or QuantConv: its parameters for each column, and its
// epilogue.
#pragma once

#include <array>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vm/epilogue.h"

namespace npurt::cpu {

// Of 16 columns. Those beyond the last are zero.
struct PanelParameters {
  std::array<int32_t, 16> starts;       // The int32 bias.
  std::array<int32_t, 16> zero_points;  // Of the weights.
  std::array<float, 16> scales;
  std::array<float, 16> biases;
};

class Int8Output {
 public:
  Int8Output(const PreparedStep& step, const BindContext& context, Epilogue::Geometry geometry,
             int64_t columns);

  // For regions up to this size.
  int64_t scratch_bytes(int64_t rows, int64_t panels) const { return epilogue_.scratch_bytes(rows, panels); }
  bool has_weight_zero_points() const { return weight_zero_point_.input.buffer != kNoValue; }

  // In the dtype of a.
  int32_t a_zero_point(std::byte* const* buffers) const;
  void read(std::byte* const* buffers, int64_t panel, PanelParameters& parameters) const;

  // As Epilogue::finish_sums. The sums include the starts, and what the zero points take away.
  void finish(const Epilogue::Region& region, int64_t panel, const int32_t* sums,
              const PanelParameters& parameters, std::byte* const* buffers, std::byte* scratch,
              const float* row_scales = nullptr) const;

 private:
  // An optional input with one element, or one for each column.
  struct Parameter {
    Parameter(const PreparedStep& step, const BindContext& context, int index);

    template <typename T>
    void read(std::byte* const* buffers, int64_t first, int64_t count, T absent, T* numbers) const;

    BoundInput input;
    DType dtype = DType::kI32;
    int64_t stride = 0;
  };

  int64_t columns_;
  bool is_scaled_;
  Parameter bias_;
  Parameter scale_;
  Parameter zero_point_;
  Parameter weight_zero_point_;
  Epilogue epilogue_;
};

}  // namespace npurt::cpu
