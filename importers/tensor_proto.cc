#include "importers/tensor_proto.h"

#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "base/os/atomic_file.h"
#include "importers/onnx/tensor_reader.h"

namespace npurt {

Tensor read_tensor_proto(const std::string& path) {
  onnx::TensorReader reader(path);
  try {
    return reader.read(onnx::parse_tensor(reader.message()));
  } catch (const Error& error) {
    fail(error.code(), "cannot read the tensor in '{}': {}", path, error.what());
  }
}

void write_tensor_proto(const std::string& path, const Tensor& tensor, const std::string& name) {
  const std::span<const std::byte> data = tensor.bytes();
  if (data.size() > std::numeric_limits<int32_t>::max()) {
    fail(ErrorCode::kUnsupported, "cannot write '{}': a TensorProto holds at most 2 GiB; use .npy", path);
  }
  std::string message;
  protozero::pbf_writer writer(message);
  for (const int64_t size : tensor.shape) writer.add_int64(1, size);
  writer.add_int32(2, static_cast<int32_t>(tensor.dtype));
  if (!name.empty()) writer.add_string(8, name);
  writer.add_bytes(9, reinterpret_cast<const char*>(data.data()), data.size());
  AtomicFile file(path);
  file.write(message);
  file.commit();
}

}  // namespace npurt
