#include <algorithm>
#include <optional>

#include "guest/hosting.h"
#include "runtime/file/model_file.h"
#include "runtime/load.h"
#include "runtime/temporary_file.h"

namespace npurt {
namespace {

// The bytes of a file, `offset` past an aligned address.
struct Bytes {
  explicit Bytes(const std::string& path, int64_t offset = 0) {
    const MappedFile file(path);
    size = file.bytes().size();
    block = Tensor::allocate(DType::kU8, {static_cast<int64_t>(size) + offset});
    data = std::ranges::copy(file.bytes(), block.data + offset).out - size;
  }

  Tensor block;
  std::byte* data;
  size_t size;
};

struct Converted : TemporaryFile {
  Converted() { write_model_file(open_model(ModelSource::of_file(kModels + "net.onnx")).file.graph, path()); }
  Images images{2};
  Floats expected = images.through(npu::Model(kModels + "net.onnx"));
};

TEST_CASE_FIXTURE(Converted, "an aligned .fb is computed on in place, until its last session is freed") {
  const Bytes bytes(path());
  std::optional<npu::Session> session(npu::Model::from_memory(bytes.data, bytes.size, {}, bytes.block.owner));
  CHECK(images.through(*session) == expected);
  CHECK(bytes.block.owner.use_count() == 2);
  std::fill_n(bytes.data + bytes.size / 2, bytes.size / 2, std::byte{0});  // Weights.
  CHECK(images.through(*session) != expected);
  session.reset();
  CHECK(bytes.block.owner.use_count() == 1);
}

TEST_CASE_FIXTURE(Converted, "a .fb that is not aligned is copied, with a warning") {
  for (const int offset : {1, 16}) {
    const Bytes bytes(path(), offset);
    std::string log;
    npu::Options options;
    options.set_log([](void* text, int32_t, const char* line) { *static_cast<std::string*>(text) += line; },
                    &log);
    const npu::Model model = npu::Model::from_memory(bytes.data, bytes.size, options, bytes.block.owner);
    CHECK(bytes.block.owner.use_count() == 1);
    CHECK(log.find("not aligned to 64") != log.npos);
    std::fill_n(bytes.data, bytes.size, std::byte{0});
    CHECK(images.through(model) == expected);
  }
}

TEST_CASE_FIXTURE(Converted, "ONNX loads from memory at any address, but not with external data") {
  for (const int offset : {0, 1, 2, 3}) {
    const Bytes bytes(kModels + "net.onnx", offset);
    CHECK(images.through(npu::Model::from_memory(bytes.data, bytes.size)) == expected);
  }
  CHECK(images.through(npu::Model(kModels + "external.onnx")) == expected);
  const Bytes bytes(kModels + "external.onnx");
  CHECK_THROWS_WITH(npu::Model::from_memory(bytes.data, bytes.size), Contains("cannot have external data"));
}

TEST_CASE_FIXTURE(Converted, "a failed load releases the bytes once") {
  const Bytes bytes(path());
  const auto releases = [](const void* data, size_t size, int32_t expected_code) {
    int count = 0;
    npurt_model* model = nullptr;
    const npurt_release_function release = [](void* counter) { ++*static_cast<int*>(counter); };
    CHECK(code_of([&] {
            npu::check(npurt_model_load_memory(data, size, release, &count, nullptr, &model));
          }) == expected_code);
    CHECK(model == nullptr);
    return count;
  };
  CHECK(releases(nullptr, 10, NPURT_INVALID_ARGUMENT) == 1);
  for (const size_t size : {size_t{0}, size_t{9}, bytes.size - 1})
    CHECK(releases(bytes.data, size, NPURT_INVALID_MODEL) == 1);
}

}  // namespace
}  // namespace npurt
