// DVM bytecode made ready for the CPU, once at load: each instruction has its function and its register.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/vm/match_requantization.h"
#include "backends/cpu/vm/row_reduction.h"
#include "backends/cpu/vm/simd/chain.h"
#include "backends/cpu/vm/spill.h"
#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

// Half types compute as f32 and bools as i32, so they gain a cast after each load and before each store.
struct VmOp {
  enum class Kind { kLoad, kStore, kResult, kConstant, kBroadcast, kLink, kMap, kReduce };

  Kind kind = Kind::kMap;
  int space = dvm::kRowSpace;
  DType dtype = DType::kF32;
  std::array<int, 3> in{-1, -1, -1};
  int address = -1;
  alignas(8) std::array<std::byte, 8> constant{};
  uint64_t varies = 0;  // A bit for each axis along which it may vary.
  Link link{};
  MapFunction map = nullptr;
  RowReduction reduction;
  int totals = -1;  // Of a reduction: the number of its place for the totals of blocks.
  int element_bytes = 4;
  int row_register = -1;  // In a kernel with columns, a value without them has a small register of its own.
};

struct VmStep {
  int op = 0;
  int tile_register = -1;
  int store = -1;  // A store of this value, whose destination may serve as the register.
  bool is_only_stored = false;
  int chain = -1;  // For the first op of a chain, which stands for all of them.
};

struct VmChain {
  std::vector<Link> links;
  std::vector<int> inputs;      // Ops.
  std::vector<VmStep> outputs;  // Its ops whose values are needed afterwards.
};

// Runs once for each chunk of its space's columns.
struct VmPass {
  int space = dvm::kRowSpace;
  std::vector<VmStep> steps;
  std::vector<VmChain> chains;
};

struct Schedule {
  Schedule(const dvm::Program& bytecode, Isa isa);

  std::unique_ptr<const SpilledProgram> spilled;
  const dvm::Program& program;
  Isa isa;
  ChainFunction run_chain;
  std::vector<VmOp> ops;  // Those that lead to no store are in no pass.
  // For rows that fit a tile: each op once.
  VmPass whole;
  // For longer rows: a pass for each level of reductions, which computes again what it needs of earlier
  // ones. Only reductions to the rows count; those nested in them are done for each chunk.
  std::vector<VmPass> streamed;
  // For each space, the shortest that its columns begin with. A chunk is a range of that one's columns.
  std::vector<int> chunked_by;
  bool is_nested = false;
  int column_passes = 0;
  int tile_registers = 0;
  int hot_registers = 0;  // Of those, the ones that are written even where every load is in place.
  int row_registers = 0;
  int reductions = 0;
  int widest_element = 4;
  std::optional<RequantizingProgram> requantizing;  // Of an epilogue that can run in one pass instead.
};

}  // namespace npurt::cpu
