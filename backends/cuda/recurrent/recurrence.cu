// A group of lanes computes all gates of one hidden unit. Where one block gets through the weights in about
// the time of a launch, it takes an item through all steps. Otherwise each step is a launch of many blocks.
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/recurrent/recurrence.h"

namespace npurt::cuda {
namespace {

using Cell = RecurrenceProblem::Cell;

constexpr int kMostThreads = 1024;
constexpr int kMostGates = 4;

NPURT_SIMT float clamp(float x, float least, float most) { return x < least ? least : (x > most ? most : x); }

NPURT_SIMT_CALLED float activate_rarely(GateActivation activation, float x) {
  using Kind = GateActivation::Kind;
  const float alpha = activation.alpha;
  switch (activation.kind) {
    case Kind::kRelu:
      return x < 0 ? 0 : x;
    case Kind::kAffine:
      return alpha * x + activation.beta;
    case Kind::kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case Kind::kThresholdedRelu:
      return x <= alpha ? 0 : x;
    case Kind::kScaledTanh:
      return alpha * tanhf(activation.beta * x);
    case Kind::kHardSigmoid:
      return clamp(alpha * x + activation.beta, 0, 1);
    case Kind::kElu:
      return x < 0 ? alpha * expm1f(x) : x;
    case Kind::kSoftsign:
      return x / (1 + fabsf(x));
    default:
      return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
  }
}

NPURT_SIMT float activate(const GateActivation& activation, float x) {
  if (activation.kind == GateActivation::Kind::kSigmoid) return simt::sigmoid(x);
  return activation.kind == GateActivation::Kind::kTanh ? tanhf(x) : activate_rarely(activation, x);
}

NPURT_SIMT float* floats(char* data) { return reinterpret_cast<float*>(data); }
NPURT_SIMT float number_or_zero(char* data, Long index) { return data != nullptr ? floats(data)[index] : 0; }

struct Sharing {
  int group;  // Lanes to a unit.
  int blocks_per_item;
  bool takes_fours;  // Rows of weights and of states are aligned to 16 bytes.
};

// The products of a unit's rows of weights with `state`, or with zeros where that is null, for the gates from
// `first` to `end`. Every lane of the warp must call it.
NPURT_SIMT void project(const RecurrenceProblem& problem, const Sharing& sharing, const float* state,
                        int unit, int first, int end, float (&sums)[kMostGates]) {
  const int size = problem.size;
  const int lane = threadIdx.x % sharing.group;
  const auto row = [&](int gate) { return floats(problem.weights) + (Long{gate} * size + unit) * size; };
  if (sharing.takes_fours) {
#pragma unroll 2
    for (int at = 4 * lane; at < size; at += 4 * sharing.group) {
      const float4 s = state != nullptr ? *reinterpret_cast<const float4*>(state + at) : float4{};
      float4 weights[kMostGates];
      NPURT_UNROLL for (int gate = 0; gate < kMostGates; ++gate) weights[gate] =
          gate >= first && gate < end ? *reinterpret_cast<const float4*>(row(gate) + at) : float4{};
      NPURT_UNROLL for (int gate = 0; gate < kMostGates; ++gate) {
        const float4 w = weights[gate];
        sums[gate] = fmaf(w.x, s.x, fmaf(w.y, s.y, fmaf(w.z, s.z, fmaf(w.w, s.w, sums[gate]))));
      }
    }
  } else {
    for (int at = lane; at < size; at += sharing.group) {
      const float s = state != nullptr ? state[at] : 0;
      NPURT_UNROLL for (int gate = 0; gate < kMostGates; ++gate) {
        if (gate >= first && gate < end) sums[gate] = fmaf(row(gate)[at], s, sums[gate]);
      }
    }
  }
  for (int distance = sharing.group / 2; distance > 0; distance /= 2) {
    NPURT_UNROLL for (float& sum : sums) sum += __shfl_xor_sync(~0U, sum, distance);
  }
}

// One unit of one item at one step.
struct Unit {
  int number;
  Long state;  // Its place in [batch, size].
  float inputs[kMostGates];
  float sums[kMostGates];
  float hidden;
  float cell;
};

NPURT_SIMT float gate_of(const RecurrenceProblem& problem, const GateActivation& activation, float sum) {
  return activate(activation, clamp(sum, -problem.clip, problem.clip));
}

// Each returns the new hidden state.
NPURT_SIMT float advance_lstm(const RecurrenceProblem& problem, const Unit& unit) {
  const auto gate = [&](int index, float cell) {
    const float peephole = number_or_zero(problem.extras, index * problem.size + unit.number);
    return gate_of(problem, problem.f, unit.inputs[index] + unit.sums[index] + peephole * cell);
  };
  const float input = gate(0, unit.cell);
  const float forget = problem.couples_gates ? 1 - input : gate(2, unit.cell);
  const float candidate = gate_of(problem, problem.g, unit.inputs[3] + unit.sums[3]);
  const float cell = clamp(forget * unit.cell + input * candidate, -problem.cell_clip, problem.cell_clip);
  floats(problem.last_cell)[unit.state] = cell;
  return gate(1, cell) * activate(problem.h, cell);
}

NPURT_SIMT float advance_gru(const RecurrenceProblem& problem, const Unit& unit, float update, float reset) {
  const float recurrent = unit.sums[2] + number_or_zero(problem.extras, unit.number);
  return (1 - update) * gate_of(problem, problem.g, unit.inputs[2] + reset * recurrent) +
         update * unit.hidden;
}

NPURT_SIMT int length_of(const RecurrenceProblem& problem, Long item) {
  if (problem.lengths == nullptr) return problem.steps;
  const Long length = load_integer(problem.length_element, problem.lengths, item);
  if (length >= 0 && length <= problem.steps) return static_cast<int>(length);
  if (threadIdx.x == 0) record_message(*problem.fault, problem.length_text);
  return 0;
}

// The last step's hidden state is read from y.
__global__ void __launch_bounds__(kMostThreads)
    recurrence_kernel(const __grid_constant__ RecurrenceProblem problem, Sharing sharing, Long first_phase,
                      Long end_phase) {
  begin_kernel();
  const int size = problem.size;
  const Long item = blockIdx.x / sharing.blocks_per_item;
  const int length = length_of(problem, item);
  const int units = blockDim.x / sharing.group;
  const bool has_two_phases = problem.cell == Cell::kGruResetFirst;
  float* between = has_two_phases ? floats(problem.between_phases) + item * 2 * size : nullptr;

  for (Long phase = first_phase; phase < end_phase; ++phase) {
    if (phase > first_phase) __syncthreads();
    const Long step = has_two_phases ? phase / 2 : phase;
    const bool is_second = has_two_phases && phase % 2 == 1;
    const Long row = (problem.is_reversed && step < length ? length - 1 - step : step) * problem.batch + item;
    const float* hidden =
        step > 0 ? floats(problem.y) + (row + (problem.is_reversed ? problem.batch : -problem.batch)) * size
                 : (problem.first_hidden != nullptr ? floats(problem.first_hidden) + item * size : nullptr);
    for (int first = blockIdx.x % sharing.blocks_per_item * units; first < size;
         first += sharing.blocks_per_item * units) {
      const int number = first + threadIdx.x / sharing.group;
      const bool writes = threadIdx.x % sharing.group == 0 && number < size;
      Unit unit{min(number, size - 1), item * size + number};
      if (step >= length) {
        if (writes) floats(problem.y)[row * size + number] = 0;
        if (writes && length == 0) floats(problem.last_hidden)[unit.state] = 0;
        if (writes && length == 0 && problem.cell == Cell::kLstm) floats(problem.last_cell)[unit.state] = 0;
        continue;
      }
      // These loads are under way during the products.
      if (writes) {
        NPURT_UNROLL for (int gate = 0; gate < kMostGates; ++gate) {
          if (gate < problem.gates)
            unit.inputs[gate] = floats(problem.x)[(row * problem.gates + gate) * size + number];
        }
        if (hidden != nullptr) unit.hidden = hidden[number];
        unit.cell = number_or_zero(step > 0 ? problem.last_cell : problem.first_cell, unit.state);
      }
      project(problem, sharing, is_second ? between : hidden, unit.number, is_second ? 2 : 0,
              has_two_phases && !is_second ? 2 : problem.gates, unit.sums);
      if (!writes) continue;

      const auto gate = [&](int index) {
        return gate_of(problem, problem.f, unit.inputs[index] + unit.sums[index]);
      };
      float result;
      if (problem.cell == Cell::kLstm) {
        result = advance_lstm(problem, unit);
      } else if (problem.cell == Cell::kRnn) {
        result = gate(0);
      } else if (has_two_phases && !is_second) {
        between[number] = gate(1) * unit.hidden;
        between[size + number] = gate(0);
        continue;
      } else {
        result =
            advance_gru(problem, unit, is_second ? between[size + number] : gate(0), is_second ? 1 : gate(1));
      }
      floats(problem.y)[row * size + number] = result;
      if (step == length - 1) floats(problem.last_hidden)[unit.state] = result;
    }
  }
}

}  // namespace

cudaError_t recur(const RecurrenceProblem& problem, cudaStream_t stream) {
  constexpr Long kMostWeightsForABlock = 80 << 10;
  constexpr int kBatchThatFillsAGpu = 64;
  constexpr int kSmallGroup = 8;
  constexpr int kUnitsPerBlock = 4;
  const size_t addresses = reinterpret_cast<size_t>(problem.weights) | reinterpret_cast<size_t>(problem.y) |
                           reinterpret_cast<size_t>(problem.first_hidden);
  const bool takes_fours = problem.size % 4 == 0 && addresses % 16 == 0;
  const Long phases = Long{problem.steps} * (problem.cell == Cell::kGruResetFirst ? 2 : 1);
  const Long weights = Long{problem.gates} * problem.size * problem.size;
  if (problem.batch >= kBatchThatFillsAGpu || (phases > 1 && weights <= kMostWeightsForABlock)) {
    const Long threads = (Long{problem.size} * kSmallGroup + kWarp - 1) / kWarp * kWarp;
    return launch(recurrence_kernel, {problem.batch, threads < kMostThreads ? threads : kMostThreads}, stream,
                  problem, {kSmallGroup, 1, takes_fours}, 0, phases);
  }
  const Sharing sharing{kWarp, (problem.size + kUnitsPerBlock - 1) / kUnitsPerBlock, takes_fours};
  cudaError_t status = cudaSuccess;
  for (Long phase = 0; phase < phases && status == cudaSuccess; ++phase) {
    status = launch(recurrence_kernel, {problem.batch * sharing.blocks_per_item, kUnitsPerBlock * kWarp},
                    stream, problem, sharing, phase, phase + 1);
  }
  return status;
}

}  // namespace npurt::cuda
