// A variant inside one session: its bindings for the most recent sizes, and the results of its earlier
// stages.
#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/execute/binding.h"

namespace npurt {

class Instance {
 public:
  // The memory of an input or an output, on either side.
  struct PortMemory {
    Location location;
    int64_t bytes = 0;
    bool is_read_in_place = false;  // An aligned input on the device, which is then not copied to its block.
  };

  Instance(std::shared_ptr<const Variant> variant, ExecutionContext& context)
      : variant_(std::move(variant)), context_(context) {}

  const Variant& variant() const { return *variant_; }

  // Makes `symbols` the current sizes.
  void bind(const Shape& symbols);
  const Shape& output_shape(size_t index) const { return bound_.front().output_shapes[index]; }

  // The output of an in-place cache update starts with its input's elements, on the side that the variant
  // says. `on_queued` is called before a device is waited for.
  void run(std::span<const PortMemory> inputs, std::span<const PortMemory> outputs,
           FunctionRef<void()> on_queued);

 private:
  static constexpr size_t kMaxBindings = 4;

  // All that follows from one set of symbols.
  struct Bound {
    Binding bind_stage;
    Binding run_stage;
    Shape symbols;
    Shape step_sizes;
    std::vector<Shape> output_shapes;
  };

  void run_once_stage(const Shape& symbols, const std::shared_ptr<ConstantResults>& results);
  void make_constants(const Shape& symbols);
  void rebind(Bound& bound, const Shape& symbols);
  void take_inputs(std::span<const PortMemory> inputs);
  void point_at_outputs(std::span<const PortMemory> inputs, std::span<const PortMemory> outputs);
  void give_outputs(std::span<const PortMemory> outputs);

  std::shared_ptr<const Variant> variant_;
  ExecutionContext& context_;
  std::shared_ptr<ConstantResults> constants_;  // Null until they are made.
  std::list<Bound> bound_;                      // The current one first.
  std::vector<bool> changed_;                   // For each of the variant's step_sizes.
  BufferTables buffers_;
  BufferTables shared_tables_;
  BySide<Buffer> bind_results_;
  bool has_bind_results_ = false;
};

}  // namespace npurt
