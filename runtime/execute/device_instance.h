// A variant for a device, inside one session. Inputs and outputs may be on either side: their addresses tell.
#pragma once

#include <list>
#include <memory>

#include "runtime/execute/device_stage.h"

namespace npurt {

class DeviceInstance {
 public:
  DeviceInstance(std::shared_ptr<const Variant> variant, ExecutionContext& bench)
      : variant_(std::move(variant)), bench_(bench) {}

  // As those of Instance.
  void bind(const Shape& symbols, OutputStore& outputs);
  void run(std::span<const Tensor> inputs, OutputStore& outputs);

 private:
  struct Stages {
    Shape symbols;
    std::vector<Shape> output_shapes;
    DeviceStage bind;
    DeviceStage run;
  };

  void fetch_weights(const Shape& symbols);
  void run_bind_stage();
  void take_inputs(std::span<const Tensor> inputs);
  void give_outputs(const OutputStore& outputs);

  std::shared_ptr<const Variant> variant_;
  ExecutionContext& bench_;
  std::list<Stages> bindings_;       // The current one first.
  SidedBuffers buffers_;             // Empty until the weights are there.
  std::vector<std::byte*> targets_;  // For each output of the current run.
  KeptMemory bind_memory_;
  int64_t bind_memory_version_ = 0;
  bool has_bind_results_ = false;
};

}  // namespace npurt
