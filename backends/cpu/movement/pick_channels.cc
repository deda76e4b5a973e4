// Joins, splits and shuffles of the channels of blocked images, at any channel.
#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/movement/simd/lane_picks.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/channel_moves.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

// Neighbouring blocks of the result share a source, whose band is then still in the first-level cache.
constexpr int64_t kPickBandPixels = 120;

class BoundPickChannels : public BoundKernel {
 public:
  BoundPickChannels(const PreparedStep& step, const BindContext& context)
      : picker_(lane_picker(step.isa)),
        sizes_(step.base_sizes(step.node().outputs[0], context)),
        blocks_(ceil_div(sizes_[1], kBlock)),
        bands_(Cut::at_most(element_count(spatial_sizes(sizes_)), kPickBandPixels)),
        epilogue_(*step.schedule, context.symbols,
                  {bands_.length, static_cast<int64_t>(blocks_.size()), true}) {
    for (size_t input = 0; input < step.node().inputs.size(); ++input)
      inputs_.push_back(step.input(input, context));
    const Shape& inputs = step.node().attributes.integers("inputs");
    const Shape& channels = step.node().attributes.integers("channels");
    for (int64_t channel = 0; channel < sizes_[1]; ++channel)
      add_pick(blocks_[channel / kBlock], channel % kBlock, inputs[channel], channels[channel]);
    scratch_bytes = epilogue_.scratch_bytes(bands_.longest(), 1);
  }

  void run(const RunContext& context) override {
    const int64_t blocks = std::ssize(blocks_);
    share(context, sizes_[0] * bands_.blocks * blocks,
          Workload::mapped(sizes_[0] * bands_.length * blocks * kBlock),
          [&](int64_t unit, std::byte* scratch) {
            const Range pixels = bands_.range(unit / blocks % bands_.blocks);
            run_region({unit / blocks / bands_.blocks, pixels.begin, pixels.size(), unit % blocks, 1},
                       context.buffers, scratch);
          });
  }

 private:
  // A vector's worth of consecutive lanes in a block of an input.
  struct Source {
    int64_t input;
    int64_t block;
    int64_t first_lane;
  };
  struct Block {
    std::vector<LanePick> picks;
    std::vector<Source> sources;  // For each.
  };

  // A new source starts where the lane need not move, if its block allows that.
  void add_pick(Block& block, int64_t lane, int64_t input, int64_t channel) const {
    const int64_t vector = lane / picker_.lanes;
    const int64_t to = lane % picker_.lanes;
    const int64_t from = channel % kBlock;
    const auto serves = [&](size_t index) {
      const Source& source = block.sources[index];
      return block.picks[index].vector == vector && source.input == input &&
             source.block == channel / kBlock && from >= source.first_lane &&
             from < source.first_lane + picker_.lanes;
    };
    size_t index = 0;
    while (index < block.picks.size() && !serves(index)) ++index;
    if (index == block.picks.size()) {
      block.sources.push_back(
          {input, channel / kBlock, std::clamp<int64_t>(from - to, 0, kBlock - picker_.lanes)});
      block.picks.push_back({.vector = vector, .keeps_lanes = true});
      block.picks.back().lanes.fill(-1);
    }
    LanePick& pick = block.picks[index];
    pick.lanes[to] = static_cast<int32_t>(from - block.sources[index].first_lane);
    pick.keeps_lanes &= pick.lanes[to] == to;
  }

  void run_region(const Epilogue::Region& region, std::byte* const* buffers, std::byte* scratch) const {
    const Block& block = blocks_[region.first_panel];
    std::array<const float*, kBlock> vectors{};
    std::ranges::transform(block.sources, vectors.begin(), [&](const Source& source) {
      const BoundInput& x = inputs_[source.input];
      return x.data(buffers) + region.item * x.strides[0] + source.block * x.strides[1] +
             region.first_row * kBlock + source.first_lane;
    });
    picker_.pick({block.picks, vectors.data(), region.rows, epilogue_.output(region, buffers, scratch)});
    epilogue_.finish(region, buffers, scratch);
  }

  LanePicker picker_;
  Shape sizes_;
  std::vector<BoundInput> inputs_;
  std::vector<Block> blocks_;
  Cut bands_;  // Of an item's pixels.
  Epilogue epilogue_;
};

// A block of bytes is one shuffle of each block that it draws on.
class BoundPickByteChannels : public BoundKernel {
 public:
  BoundPickByteChannels(const PreparedStep& step, const BindContext& context)
      : picker_(lane_picker(step.isa)),
        target_(step.node().outputs[0]),
        sizes_(step.base_sizes(target_, context)),
        blocks_(ceil_div(sizes_[1], kBlock)),
        bands_(Cut::at_most(element_count(spatial_sizes(sizes_)), kPickBandPixels * sizeof(float))) {
    for (size_t input = 0; input < step.node().inputs.size(); ++input)
      inputs_.push_back(step.input(input, context));
    const Shape& inputs = step.node().attributes.integers("inputs");
    const Shape& channels = step.node().attributes.integers("channels");
    for (int64_t channel = 0; channel < sizes_[1]; ++channel) {
      std::vector<Source>& sources = blocks_[channel / kBlock];
      const std::pair place(inputs[channel], channels[channel] / kBlock);
      auto source = std::ranges::find(sources, place, &Source::place);
      if (source == sources.end()) {
        source = sources.insert(source, {place});
        source->pick.fill(0x80);
      }
      source->pick[channel % kBlock] = channels[channel] % kBlock;
    }
  }

  void run(const RunContext& context) override {
    const int64_t blocks = std::ssize(blocks_);
    const Workload work = Workload::copied(sizes_[0] * bands_.length * blocks * kBlock);
    share(context, sizes_[0] * bands_.blocks * blocks, work, [&](int64_t unit, std::byte* /*scratch*/) {
      const int64_t item = unit / blocks / bands_.blocks;
      const Range pixels = bands_.range(unit / blocks % bands_.blocks);
      auto* out = reinterpret_cast<uint8_t*>(context.buffers[target_]) +
                  ((item * blocks + unit % blocks) * bands_.length + pixels.begin) * kBlock;
      bool adds = false;
      for (const Source& source : blocks_[unit % blocks]) {
        const BoundInput& x = inputs_[source.place.first];
        const uint8_t* plane =
            x.data<uint8_t>(context.buffers) + item * x.strides[0] + source.place.second * x.strides[1];
        picker_.pick_bytes(source.pick, plane + pixels.begin * kBlock, pixels.size(),
                           std::exchange(adds, true), out);
      }
    });
  }

 private:
  struct Source {
    std::pair<int64_t, int64_t> place;  // An input, and a block of it.
    BytePick pick;
  };

  LanePicker picker_;
  ValueId target_;
  Shape sizes_;
  std::vector<BoundInput> inputs_;
  std::vector<std::vector<Source>> blocks_;
  Cut bands_;  // Of an item's pixels.
};

bool picks_channels(const Graph& graph, const Node& node) {
  return node.op == &kPickChannelsOp && is_f32(graph, node);
}

bool picks_byte_channels(const Graph& graph, const Node& node) {
  return node.op == &kPickChannelsOp && dtype_bits(graph.dtype(node.outputs[0])) == 8;
}

}  // namespace

extern constexpr TunedKernel kPickChannelsKernel{.traits = on_blocks("pick_channels"),
                                                 .takes = picks_channels,
                                                 .bind = bind_as<BoundPickChannels>,
                                                 .is_shareable = always_shareable};

extern constexpr TunedKernel kPickByteChannelsKernel{.traits = {.name = "int8_pick_channels",
                                                                .strided_batch = true,
                                                                .input = KernelTraits::Input::kBlocked,
                                                                .blocked_output = true},
                                                     .takes = picks_byte_channels,
                                                     .bind = bind_as<BoundPickByteChannels>};

}  // namespace npurt::cpu
