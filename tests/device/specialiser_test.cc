#include "backends/cuda/vm/specialiser.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/vm/compiler.h"
#include "backends/cuda/vm/kernel_source.h"
#include "base/os/process.h"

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
TEST_CASE("NVRTC compiles launches with passes, a reduction and 16-bit elements in one program") {
  simt::Launch other = centre_rows(3);
  for (simt::Instruction& instruction : other.code) {
    if (instruction.op == simt::Op::kSub) instruction.op = simt::Op::kPow;
  }
  const KernelSource first = kernel_source(centre_rows(3));
  const KernelSource second = kernel_source(other);
  CHECK(first.body.find("while (thread.next_columns())") != std::string::npos);
  const std::string source = program_source(std::vector{&first, &second});
  const auto executes = [&](simt::Op op) {
    return source.find(fmt::format("execute<Op({})>", static_cast<int>(op))) != std::string::npos;
  };
  CHECK(executes(simt::Op::kSub));
  CHECK(executes(simt::Op::kPow));
  CHECK(!executes(simt::Op::kExp));

  const std::string cubin = compile_to_cubin(source, 90);
  CHECK(cubin.starts_with("\177ELF"));
  CHECK(cubin.find(kernel_name(0)) != std::string::npos);
  CHECK(cubin.find(kernel_name(1)) != std::string::npos);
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
  const KernelSource source = kernel_source(first);
  CHECK(compile_to_cubin(program_source(std::vector{&source}), 90).starts_with("\177ELF"));
}

TEST_CASE("a launch that repeats is compiled once for all models and sizes") {
  CHECK(Specialiser(0, 90).request(centre_rows(3), false) == nullptr);
  std::shared_ptr<const SpecialisedKernel> first = Specialiser(0, 90).request(centre_rows(3), true);
  REQUIRE(first != nullptr);
  first->is_done.wait(false);
  CHECK((first->kernel != nullptr) == first->problem.empty());

  const std::weak_ptr<const SpecialisedKernel> released = std::exchange(first, nullptr);
  const std::shared_ptr<const SpecialisedKernel> second = Specialiser(0, 90).request(centre_rows(40), true);
  CHECK(second == released.lock());
  CHECK(second->is_done);
}

// In a child of the next case, one thread asks for a kernel, another exits, and the main one does neither.
[[noreturn]] void exit_while_compiling(int milliseconds) {
  // The oldest handler runs last, and gives a compiler that has not stopped the time to crash.
  std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(200)); });
  std::shared_ptr<const SpecialisedKernel> held;
  std::thread([&] { held = Specialiser(0, 90).request(centre_rows(3), true); }).join();
  std::thread([&] {
    // In the processor's time, so that a busy machine changes nothing.
    const std::clock_t end = std::clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    while (std::clock() < end && !held->is_done) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::exit(0);
  }).detach();
  sleep_for_ever();
}

TEST_CASE("any thread may exit while NVRTC is at work for another") {
  if (const std::string given(environment_variable("NPURT_TEST_EXIT_DELAY")); !given.empty())
    exit_while_compiling(std::stoi(given));
  for (const int delay : {0, 10, 20, 30, 45, 60, 80, 120}) {
    CAPTURE(delay);
    const std::string command =
        fmt::format("NPURT_TEST_EXIT_DELAY={} timeout 60 /proc/{}/exe '-tc=any thread may exit*' > /dev/null",
                    delay, process_id());
    CHECK(std::system(command.c_str()) == 0);
  }
}

}  // namespace
}  // namespace npurt::cuda
