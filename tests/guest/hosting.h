// What the tests of the library as a guest share: the models in models/, and plain ways in and out.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <functional>

#include "runtime/include/npurt.hpp"

namespace npurt {

using doctest::Contains;
using Floats = std::vector<float>;

inline const std::string kModels = "tests/guest/models/";

inline Floats floats_of(const npurt_tensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + tensor.byte_size / sizeof(float)};
}

inline void set_floats(npu::Session& session, size_t index, const std::vector<int64_t>& sizes,
                       const Floats& values) {
  session.set_input(index, npu::tensor(NPURT_FLOAT32, sizes, values.data(), values.size() * sizeof(float)));
}

template <typename Scalar>
void set_scalar(npu::Session& session, size_t index, int32_t dtype, const Scalar* value) {
  const std::vector<int64_t> sizes;
  session.set_input(index, npu::tensor(dtype, sizes, value, sizeof *value));
}

inline int32_t code_of(const std::function<void()>& call) {
  try {
    call();
    return NPURT_OK;
  } catch (const npu::Error& error) {
    return error.code();
  }
}

// A batch for net.onnx. From some tens on, its loops are shared among threads.
struct Images {
  explicit Images(int64_t batch) : sizes{batch, 3, 8, 8}, values(batch * 3 * 8 * 8) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  }

  Floats through(npu::Session& session) const {
    set_floats(session, 0, sizes, values);
    session.run();
    return floats_of(session.output(0));
  }
  Floats through(const npu::Model& model) const {
    npu::Session session(model, npu::Options().set("threads", "1"));
    return through(session);
  }

  std::vector<int64_t> sizes;
  Floats values;
};

}  // namespace npurt
