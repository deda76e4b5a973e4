// Convolutions, through cuDNN where it has an engine, and pools. Images and weights have their channels last.
#include "graph/ops/nn/window.h"

#include "backends/cuda/conv/window_problem.h"
#include "backends/cuda/conv/windows.h"
#include "backends/cuda/nan_probe.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

enum Address { kInput, kWeights, kResult, kBias, kAddend, kAddresses };

struct Convolution {
  DType dtype = DType::kF32;
  Shape input;
  Shape weights;
  Shape result;
  Window window;
  bool is_transposed = false;
  bool has_bias = false;
  bool has_addend = false;
  bool has_relu = false;

  Shape key() const {
    Shape numbers{0, static_cast<int64_t>(dtype), is_transposed, has_bias, has_addend, has_relu};
    for (const Shape* part : {&input, &weights, &result, &window.strides, &window.dilations,
                              &window.pads_begin, &window.pads_end})
      numbers.insert(numbers.end(), part->begin(), part->end());
    return numbers;
  }
};

// cuDNN lists the channels second, and knows no images of one axis.
DnnObject describe_image(int64_t number, DType dtype, Shape sizes) {
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 1, 1);
  Shape strides = dense_strides(sizes);
  for (Shape* numbers : {&sizes, &strides})
    std::rotate(numbers->begin() + 1, numbers->end() - 1, numbers->end());
  return DnnTensor{number, dtype, sizes, strides,
                   number < kAddresses ? DnnTensor::Kind::kInMemory : DnnTensor::Kind::kVirtual}
      .describe();
}

DnnObject describe_convolution(const Convolution& conv, const DnnObject& result) {
  const auto padded = [](Shape numbers, int64_t neutral) {
    if (numbers.size() == 1) numbers.insert(numbers.begin(), neutral);
    return numbers;
  };
  DnnObject window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
           std::max<int64_t>(std::ssize(conv.window.strides), 2))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padded(conv.window.pads_begin, 0))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padded(conv.window.pads_end, 0))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, padded(conv.window.dilations, 1))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, padded(conv.window.strides, 1))
      .finalize();
  const DnnObject input = describe_image(kInput, conv.dtype, conv.input);
  const DnnObject weights = describe_image(kWeights, conv.dtype, conv.weights);
  if (conv.is_transposed) {
    return DnnObject(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, input)
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, weights)
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, result)
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.0F)
        .finalize();
  }
  return DnnObject(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize();
}

// An addition where there is an `addend`, else ReLU.
DnnObject describe_pointwise(const DnnObject& input, const std::optional<DnnObject>& addend,
                             const DnnObject& result) {
  DnnObject function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
           addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  if (!addend)
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
  function.finalize();
  DnnObject operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, input)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (addend) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
  return operation.finalize();
}

// The order is that of cuDNN's prebuilt fused kernels.
std::shared_ptr<DnnPlan> plan_convolution(const DnnHandle& handle, const Convolution& conv,
                                          const DnnPlan::Needs& needs) {
  Shape channels(conv.result.size(), 1);
  channels.back() = conv.result.back();
  std::vector<std::optional<DnnObject>> followers;
  if (conv.has_addend) followers.emplace_back(describe_image(kAddend, conv.dtype, conv.result));
  if (conv.has_bias) followers.emplace_back(describe_image(kBias, conv.dtype, channels));
  if (conv.has_relu) followers.emplace_back();

  std::vector<DnnObject> results;
  for (int64_t i = 0; i < std::ssize(followers); ++i)
    results.push_back(describe_image(kAddresses + i, DType::kF32, conv.result));
  results.push_back(describe_image(kResult, conv.dtype, conv.result));
  std::vector<DnnObject> operations{describe_convolution(conv, results[0])};
  for (size_t i = 0; i < followers.size(); ++i)
    operations.push_back(describe_pointwise(results[i], followers[i], results[i + 1]));
  return DnnPlan::make(handle, operations, needs);
}

// A position along one of the input's axes, near the middle, and how many of the result's depend on it.
std::pair<int64_t, int64_t> find_read_position(const Convolution& conv, size_t axis) {
  const Window& window = conv.window;
  const int64_t inputs = conv.input[axis + 1];
  const int64_t results = conv.result[axis + 1];
  for (int64_t tried = 0; tried < inputs; ++tried) {
    const int64_t position = (inputs / 2 + tried) % inputs;
    int64_t readers = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const int64_t shift = tap * window.dilations[axis] - window.pads_begin[axis];
      const int64_t stride = window.strides[axis];
      if (!conv.is_transposed && (position - shift) % stride != 0) continue;
      const int64_t reader = conv.is_transposed ? position * stride + shift : (position - shift) / stride;
      readers += reader >= 0 && reader < results ? 1 : 0;
    }
    if (readers > 0) return {position, readers};
  }
  return {0, 0};
}

// Whether one `special` input reaches the results that depend on it, and no others. It is the second group's
// first channel, which a kernel meets whether it joins groups or reads beyond one.
bool confines(const Convolution& conv, int64_t groups, double special, const DnnPlan& plan,
              cudaStream_t stream) {
  int64_t pixel = 0;
  int64_t dependents = conv.result.back() / groups;
  for (size_t axis = 0; axis < conv.window.kernel.size(); ++axis) {
    const auto [position, readers] = find_read_position(conv, axis);
    pixel = pixel * conv.input[axis + 1] + position;
    dependents *= readers;
  }
  const int64_t channels = conv.input.back();
  const int64_t results = element_count(conv.result);
  const NanProbe probe{.dtype = conv.dtype,
                       .input_elements = element_count(conv.input),
                       .special_index = pixel * channels + channels / groups % channels,
                       .special = special,
                       .other_elements = std::max(element_count(conv.weights), results),
                       .result_elements = results,
                       .workspace_bytes = plan.workspace_bytes()};
  const int64_t reached =
      count_non_finite(probe, stream, [&](void* input, void* others, void* result, void* workspace) {
        plan.run(std::array{input, others, result, conv.has_bias ? others : nullptr,
                            conv.has_addend ? others : nullptr},
                 workspace);
      });
  return dependents > 0 ? reached == dependents : !conv.has_relu;
}

// Adds the launches of one convolution node, in one dtype.
class ConvolutionAdder {
 public:
  ConvolutionAdder(StepLaunches& step, DType dtype, bool allows_tf32)
      : step_(step),
        input_(step.make_dense(step.input(0), dtype)),
        weights_(step.make_dense(step.input(1), dtype)),
        conv_{dtype,          input_.sizes,
              weights_.sizes, step.result_sizes(),
              step.window(),  step.node().op->kind == OpKind::kConvTranspose},
        allows_tf32_(allows_tf32) {
    step.flops = 2 * element_count(conv_.is_transposed ? conv_.input : conv_.result) *
                 (element_count(conv_.weights) / conv_.weights[0]);
  }

  // Returns whether it could. Only a kernel that has nothing to add can be the direct one.
  bool add(const simt::SplitEpilogue& split) {
    conv_.has_bias = split.bias.has_value();
    conv_.has_addend = split.addend.has_value();
    conv_.has_relu = split.relu;
    const bool is_bare = !split.bias && !split.addend && !split.relu;
    WindowProblem problem = window_problem(conv_.window, input_, conv_.result);
    problem.groups = groups();
    const bool is_narrow = !conv_.is_transposed && has_narrow_groups(problem);
    if (!is_narrow && (is_bare || !conv_.is_transposed) && add_library_kernel(split)) return true;
    if (is_narrow ? conv_.has_addend : !is_bare) return false;
    add_own_kernel(problem, is_narrow, split);
    return true;
  }

 private:
  int64_t groups() const { return step_.node().attributes.integer("group"); }

  std::shared_ptr<DnnPlan> make_plan(CudaQueue& queue) const {
    const auto passes_trial = [&](const DnnPlan& plan) {
      return confines(conv_, groups(), NAN, plan, queue.stream()) &&
             (conv_.has_relu || confines(conv_, groups(), -INFINITY, plan, queue.stream()));
    };
    DnnPlan::Needs needs{.allows_tensor_cores = allows_tf32_ || conv_.dtype != DType::kF32};
    if (!conv_.has_relu) needs.passes_trial = passes_trial;
    std::shared_ptr<DnnPlan> plan = plan_convolution(queue.dnn(), conv_, needs);
    // The best engine without its ReLU is faster than a later one with it.
    return plan && conv_.has_relu && !passes_trial(*plan) ? nullptr : plan;
  }

  bool add_library_kernel(const simt::SplitEpilogue& split) {
    CudaQueue& queue = step_.queue();
    Shape key = conv_.key();
    key.push_back(allows_tf32_ ? 1 : 0);
    const std::shared_ptr<DnnPlan> plan = queue.dnn_plans.find(key, [&] { return make_plan(queue); });
    if (!plan) return false;
    const std::array<std::optional<Place>, kAddresses> places{input_.place, weights_.place,
                                                              split.target.place, split.bias, split.addend};
    step_.add([=, scratch = step_.reserve(plan->workspace_bytes())](const RunContext& context, CudaQueue&) {
      std::array<void*, kAddresses> addresses{};
      std::ranges::transform(places, addresses.begin(),
                             [&](const auto& place) { return start_of(place, context); });
      plan->run(addresses, scratch.start(context));
    });
    return true;
  }

  void add_own_kernel(WindowProblem problem, bool is_narrow, const simt::SplitEpilogue& split) {
    const auto convolve =
        is_narrow && is_common_depthwise(problem) ? convolve_depthwise : convolve_narrow_groups;
    step_.add([=, input = input_.place, weights = weights_.place, target = split.target.place,
               bias = split.bias, has_relu = split.relu,
               is_transposed = conv_.is_transposed](const RunContext& context, CudaQueue& queue) mutable {
      problem.input = as_chars(input.start(context));
      problem.weights = as_chars(weights.start(context));
      problem.output = as_chars(target.start(context));
      check(is_narrow ? convolve(problem, as_chars(start_of(bias, context)), has_relu, queue.stream())
                      : convolve_directly(problem, is_transposed, queue.stream()),
            "launch a convolution");
    });
  }

  StepLaunches& step_;
  Operand input_;
  Operand weights_;
  Convolution conv_;
  bool allows_tf32_;
};

void warm_up_cudnn() {
  const Shape image{1, 8, 8, 64};
  plan_convolution(open_cudnn(nullptr),
                   {DType::kF16, image, {64, 3, 3, 64}, image, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}},
                   {.allows_tensor_cores = true});
}

void bind_conv(StepLaunches& step) {
  const DType dtype = step.product_dtype();
  ConvolutionAdder adder(step, dtype, step.allows_tf32());
  step.add_with_epilogue({.dtype = dtype, .adds = true, .relu = true},
                         [&](const simt::SplitEpilogue& split) { return adder.add(split); });
}

void bind_pool(StepLaunches& step) {
  const Node& node = step.node();
  const Operand input = step.input(0);
  const Pooling pooling = node.op->name == "MaxPool" ? Pooling::kMax
                                                     : (node.attributes.integer("count_include_pad") != 0
                                                            ? Pooling::kAverageWithPadding
                                                            : Pooling::kAverage);
  WindowProblem problem = window_problem(step.window(), input, step.result_sizes());
  step.add_with_epilogue({input.place.dtype}, [&](const simt::SplitEpilogue& split) {
    step.add([=, target = split.target.place](const RunContext& context, CudaQueue& queue) mutable {
      problem.input = as_chars(input.place.start(context));
      problem.output = as_chars(target.start(context));
      check(pool(problem, pooling, queue.stream()), "launch a pool");
    });
    return true;
  });
}

Refusal unless_image(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kWindowAxes + 2 ? "over more than three axes"
                                                             : unless_floats(graph, node);
}

Refusal unless_image_or_bytes(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  const bool has_bytes = dtype == DType::kI8 || dtype == DType::kU8;
  return has_bytes && graph.dims(node.inputs[0]).size() <= kWindowAxes + 2 ? "" : unless_image(graph, node);
}

Refusal unless_convolution(const Graph& graph, const Node& node) {
  return cudnn_problem().empty() ? unless_image(graph, node)
                                 : fmt::format("without cuDNN ({})", cudnn_problem());
}

constexpr OpKernel kKernels[]{
    {"Conv", unless_convolution, on_images("conv", 2), bind_conv, warm_up_cudnn},
    {"ConvTranspose", unless_convolution, on_images("conv_transpose", 2), bind_conv, warm_up_cudnn},
    {"MaxPool", unless_image_or_bytes, on_images("pool", 0), bind_pool},
    {"AveragePool", unless_image, on_images("pool", 0), bind_pool},
};

}  // namespace

OpKernels window_kernels() { return kKernels; }

}  // namespace npurt::cuda
