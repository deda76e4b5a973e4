#include "backends/cuda/vm/kernel_source.h"

#include <fmt/format.h>

#include <string_view>

namespace npurt::cuda {
namespace {

using simt::Op;

constexpr std::string_view kPreamble = R"(#include "backends/cuda/gpu/intrinsics.h"
#include "backends/cuda/vm/combine.h"
using namespace npurt::simt;
template <int kCount>
struct Registers {
  NPURT_SIMT Lanes get(int number) const { return all[number]; }
  NPURT_SIMT void set(int number, const Lanes& lanes) { all[number] = lanes; }
  Lanes all[kCount];
};
)";

constexpr std::string_view kKernel =
    R"(extern "C" __global__ void __launch_bounds__(kMaxThreads) {}(const __grid_constant__ SmallTables tables) {{
{}}}
)";

constexpr std::string_view kBodyStart = R"(  Geometry geometry = tables.geometry;
  geometry.group = {};
  geometry.rows_per_block = {};
  geometry.lanes_are_columns = {};
  geometry.parts = {};
  Thread thread(geometry, tables.addresses, tables.terms, blockIdx.x, threadIdx.x);
  Registers<{}> registers;
  npurt::cuda::begin_kernel();
)";

std::string statement(const simt::Instruction& instruction) {
  if (instruction.op == Op::kFirstColumns) return "thread.first_columns(); do {";
  if (instruction.op == Op::kNextColumns) return "} while (thread.next_columns());";
  if (instruction.op == Op::kCombine || instruction.op == Op::kCombineLongs) {
    return fmt::format("registers.set({}, {}(Reduction({}), geometry, registers.get({})));",
                       instruction.result, instruction.op == Op::kCombine ? "combine" : "combine_longs",
                       instruction.number, instruction.a);
  }
  return fmt::format(
      "thread.execute<Op({0})>({{Op({0}), Type({1}), {2}, {3}, {4}, {5}U, Spread({6}), {7}, {8}, {9}}}, "
      "registers);",
      static_cast<int>(instruction.op), static_cast<int>(instruction.type), instruction.result, instruction.a,
      instruction.b, instruction.number, static_cast<int>(instruction.spread), instruction.has_columns,
      int{instruction.row_terms}, int{instruction.column_terms});
}

}  // namespace

KernelSource kernel_source(const simt::Launch& launch) {
  const simt::Geometry& geometry = launch.geometry;
  KernelSource source;
  source.body = fmt::format(kBodyStart, geometry.group, geometry.rows_per_block, geometry.lanes_are_columns,
                            geometry.parts == 1 ? "1" : "tables.geometry.parts", launch.registers);
  for (const simt::Instruction& instruction : launch.code)
    source.body += "  " + statement(instruction) + '\n';
  return source;
}

std::string program_source(std::span<const KernelSource* const> kernels) {
  std::string text(kPreamble);
  for (size_t index = 0; index < kernels.size(); ++index)
    text += fmt::format(kKernel, kernel_name(index), kernels[index]->body);
  return text;
}

std::string kernel_name(size_t index) { return fmt::format("specialised_{}", index); }

}  // namespace npurt::cuda
