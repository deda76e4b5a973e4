#include "simulator.h"

#include <optional>

#include "backends/simt/thread.h"
#include "base/error.h"

namespace npurt::simt {
namespace {

struct Registers {
  Lanes get(int number) const { return all.at(number); }
  void set(int number, const Lanes& lanes) { all.at(number) = lanes; }
  std::vector<Lanes> all;
};

void combine(const Instruction& instruction, const Geometry& geometry, std::span<Registers> group) {
  const auto reduction = static_cast<Reduction>(instruction.number);
  Lanes total = group[0].get(instruction.a);
  const auto fold = [&](Word& into, Word word) {
    into = as_word(reduce(reduction, as_float(into), as_float(word)));
  };
  for (const Registers& member : group.subspan(1)) {
    for (int lane = 0; lane < kLanes; ++lane) fold(total.words[lane], member.get(instruction.a).words[lane]);
  }
  if (geometry.lanes_are_columns != 0) {
    for (int lane = 1; lane < kLanes; ++lane) fold(total.words[0], total.words[lane]);
    std::fill_n(total.words + 1, kLanes - 1, total.words[0]);
  }
  for (Registers& member : group) member.set(instruction.result, total);
}

void combine_longs(const Instruction& instruction, const Geometry& geometry, std::span<Registers> group) {
  constexpr int kPairs = kLanes / 2;
  const auto reduction = static_cast<Reduction>(instruction.number);
  Lanes totals{};
  for (int pair = 0; pair < kPairs; ++pair) {
    std::optional<Long> total;
    for (const Registers& member : group) {
      for (int other = 0; other < kPairs; ++other) {
        const Long term = pair_at(member.get(instruction.a), other);
        if (other == pair || geometry.lanes_are_columns != 0)
          total = total ? reduce(reduction, *total, term) : term;
      }
    }
    set_pair(totals, pair, total.value());
  }
  for (Registers& member : group) member.set(instruction.result, totals);
}

void run_group(const Launch& launch, std::vector<Thread>& threads, std::span<Registers> registers) {
  for (size_t next = 0; next < launch.code.size();) {
    const Instruction& instruction = launch.code[next++];
    if (instruction.op == Op::kCombine || instruction.op == Op::kCombineLongs) {
      (instruction.op == Op::kCombine ? combine : combine_longs)(instruction, launch.geometry, registers);
      continue;
    }
    for (size_t member = 0; member < threads.size(); ++member) {
      if (instruction.op == Op::kFirstColumns) {
        threads[member].first_columns();
      } else if (instruction.op != Op::kNextColumns) {
        threads[member].execute(instruction, registers[member]);
      } else if (threads[member].next_columns()) {
        next = instruction.number;
      }
    }
  }
}

}  // namespace

void simulate(const Launch& launch, const std::vector<std::byte*>& starts) {
  std::vector<Address> addresses;
  for (size_t i = 0; i < starts.size(); ++i)
    addresses.push_back({reinterpret_cast<char*>(starts[i]), launch.places[i].strides[0]});
  for (const Instruction& access : launch.code) {
    const bool is_run =
        (access.op == Op::kLoad || access.op == Op::kStore) && access.spread == Spread::kAlignedRun;
    if (is_run && reinterpret_cast<uintptr_t>(starts[access.b]) % (kLanes * bytes_of(access.type)) != 0)
      fail(ErrorCode::kInternal, "a run of lanes is not aligned");
  }
  const Geometry& geometry = launch.geometry;
  std::vector<Registers> registers(geometry.group, {std::vector<Lanes>(launch.registers)});
  std::vector<Thread> threads;
  // One group beyond the last row stands for all of those, which must touch nothing.
  for (Word row = 0; row <= geometry.rows; ++row) {
    threads.clear();
    for (Word member = 0; member < geometry.group; ++member) {
      threads.emplace_back(geometry, addresses.data(), launch.terms.data(), row / geometry.rows_per_block,
                           row % geometry.rows_per_block * geometry.group + member);
    }
    run_group(launch, threads, registers);
  }
}

}  // namespace npurt::simt
