#include "backends/cuda/specialiser.h"

#include <doctest/doctest.h>

namespace npurt::cuda {
namespace {

// It needs no GPU.
TEST_CASE("NVRTC compiles a launch with passes, a reduction and 16-bit elements") {
  using dvm::Opcode;
  const simt::BoundProgram centre{{3, 5000},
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
  const std::string source = specialised_source(launches[0]);
  CHECK(source.find("while (thread.next_columns())") != std::string::npos);
  CHECK(compile_to_cubin(source, 90).starts_with("\177ELF"));
}

}  // namespace
}  // namespace npurt::cuda
