#include "backends/cpu/movement/convert.h"

#include "formats/convert.h"

namespace npurt::cpu {
namespace {

StorageDesc descriptor(const PreparedStep& step, ValueId value, const BindContext& context) {
  const auto blocked = step.plan.blocked.find(value);
  const DType dtype = step.plan.graph.dtype(value);
  return blocked == step.plan.blocked.end()
             ? describe(dtype, step.base_sizes(value, context))
             : describe(dtype, step.base_sizes(value, context), blocked->second.layout);
}

class BoundConvert : public BoundKernel {
 public:
  BoundConvert(const PreparedStep& step, const BindContext& context, const StorageDesc& from,
               const StorageDesc& to)
      : source_(step.step.inputs[0].buffer),
        target_(step.node().outputs[0]),
        offset_(byte_size(from.dtype, step.step.inputs[0].offset.evaluate(context.symbols))),
        source_bytes_(storage_bytes(from)),
        target_bytes_(storage_bytes(to)),
        conversion_(from, to) {}

  void run(const RunContext& context) override {
    conversion_.run({context.buffers[source_] + offset_, source_bytes_},
                    {context.buffers[target_], target_bytes_}, context.pool);
  }

 private:
  ValueId source_;
  ValueId target_;
  int64_t offset_;
  size_t source_bytes_;
  size_t target_bytes_;
  Conversion conversion_;
};

}  // namespace

Bound bind_convert(const PreparedStep& step, const BindContext& context) {
  return std::make_unique<BoundConvert>(step, context, descriptor(step, step.node().inputs[0], context),
                                        descriptor(step, step.node().outputs[0], context));
}

}  // namespace npurt::cpu
