#include "backends/cuda/vm/specialiser.h"

#include <doctest/doctest.h>

#include <utility>

namespace npurt::cuda {
namespace {

simt::Launch centre_rows(int64_t rows) {
  using dvm::Opcode;
  const simt::BoundProgram centre{{rows, 5000},
                                  1,
                                  {{}, {1}},
                                  {{0, DType::kF16, 0, {5000, 1}}, {1, DType::kF32, 0, {5000, 1}}},
                                  {{Opcode::kLoad, DType::kF32, 1, {-1, -1, -1}, 0},
                                   {Opcode::kReduceMean, DType::kF32, 0, {0, -1, -1}},
                                   {Opcode::kSub, DType::kF32, 1, {0, 1, -1}},
                                   {Opcode::kStore, DType::kF32, 1, {2, -1, -1}, 1}}};
  simt::Workspace workspace;
  const std::vector<simt::Launch> launches = simt::lower(centre, workspace);
  REQUIRE(launches.size() == 1);
  return launches[0];
}

// These need no GPU.
TEST_CASE("NVRTC compiles a launch with passes, a reduction and 16-bit elements") {
  const std::string source = specialised_source(centre_rows(3));
  CHECK(source.find("while (thread.next_columns())") != std::string::npos);
  CHECK(compile_to_cubin(source, 90).starts_with("\177ELF"));
}

TEST_CASE("NVRTC compiles int64 arithmetic, and its reduction in parts") {
  using dvm::Opcode;
  const simt::BoundProgram sum{{1 << 20},
                               0,
                               {{}, {0}},
                               {{0, DType::kI64, 0, {1}}, {1, DType::kI64, 0, {0}}},
                               {{Opcode::kLoad, DType::kI64, 1, {-1, -1, -1}, 0},
                                {Opcode::kMod, DType::kI64, 1, {0, 0, -1}},
                                {Opcode::kReduceSum, DType::kI64, 0, {1, -1, -1}},
                                {Opcode::kStore, DType::kI64, 0, {2, -1, -1}, 1}}};
  simt::Workspace workspace;
  const simt::Launch first = simt::lower(sum, workspace).at(0);
  CHECK(first.geometry.parts > 1);
  CHECK(compile_to_cubin(specialised_source(first), 90).starts_with("\177ELF"));
}

TEST_CASE("a launch that repeats is compiled once for all models and sizes") {
  CHECK(Specialiser(0, 90).request(centre_rows(3), 0) == nullptr);
  std::shared_ptr<const SpecialisedKernel> first = Specialiser(0, 90).request(centre_rows(3), 1);
  REQUIRE(first != nullptr);
  first->is_done.wait(false);
  CHECK((first->kernel != nullptr) == first->problem.empty());

  const std::weak_ptr<const SpecialisedKernel> released = std::exchange(first, nullptr);
  const std::shared_ptr<const SpecialisedKernel> second = Specialiser(0, 90).request(centre_rows(40), 1);
  CHECK(second == released.lock());
  CHECK(second->is_done);
}

}  // namespace
}  // namespace npurt::cuda
