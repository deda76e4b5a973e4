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
  Thread thread(geometry, tables.addresses, tables.terms, blockIdx.x, threadIdx.x);
  Registers<{}> registers;
  npurt::cuda::begin_kernel();
)";

std::string statement(const simt::Instruction& instruction) {
  if (instruction.op == Op::kFirstColumns) return "thread.first_columns(); do {";
  if (instruction.op == Op::kNextColumns) return "} while (thread.next_columns());";
  if (instruction.op == Op::kCombine) {
    return fmt::format("registers.set({}, combine(Reduction({}), geometry, registers.get({})));",
                       instruction.result, instruction.number, instruction.a);
  }
  return fmt::format(
      "thread.execute({{Op({}), Type({}), {}, {}, {}, {}U, Spread({}), {}, {}, {}}}, registers);",
      static_cast<int>(instruction.op), static_cast<int>(instruction.type), instruction.result, instruction.a,
      instruction.b, instruction.number, static_cast<int>(instruction.spread), instruction.has_columns,
      int{instruction.row_terms}, int{instruction.column_terms});
}

// Each instruction inlines the code of every operation before the compiler drops all but its own. So once
// machine.h has numbered them, their lists are cut down to those in use.
std::string shortened_lists(const std::set<Op>& used) {
  std::string text = "#include \"backends/simt/machine.h\"";
  const auto begin_list = [&](std::string_view name, std::string_view parameters) {
    text += fmt::format("\n#undef {0}\n#define {0}({1})", name, parameters);
  };
  const auto add = [&](Op op, std::string_view entry) {
    if (used.contains(op)) text += entry;
  };
#define NPURT_FLOATS(name, expression) add(Op::name, " FLOATS(" #name ", " #expression ")");
#define NPURT_WORDS(name, expression) add(Op::name, " WORDS(" #name ", " #expression ")");
  begin_list("NPURT_SIMT_UNARY", "FLOATS, WORDS");
  NPURT_SIMT_UNARY(NPURT_FLOATS, NPURT_WORDS)
  begin_list("NPURT_SIMT_BINARY", "FLOATS, WORDS");
  NPURT_SIMT_BINARY(NPURT_FLOATS, NPURT_WORDS)
#undef NPURT_FLOATS
#undef NPURT_WORDS
  return text + '\n';
}

}  // namespace

KernelSource kernel_source(const simt::Launch& launch) {
  const simt::Geometry& geometry = launch.geometry;
  KernelSource source;
  source.body = fmt::format(kBodyStart, geometry.group, geometry.rows_per_block, geometry.lanes_are_columns,
                            launch.registers);
  for (const simt::Instruction& instruction : launch.code) {
    source.body += "  " + statement(instruction) + '\n';
    source.ops.insert(instruction.op);
  }
  return source;
}

std::string program_source(std::span<const KernelSource* const> kernels) {
  std::set<Op> used;
  std::string text(kPreamble);
  for (size_t index = 0; index < kernels.size(); ++index) {
    used.insert(kernels[index]->ops.begin(), kernels[index]->ops.end());
    text += fmt::format(kKernel, kernel_name(index), kernels[index]->body);
  }
  return shortened_lists(used) + text;
}

std::string kernel_name(size_t index) { return fmt::format("specialised_{}", index); }

}  // namespace npurt::cuda
