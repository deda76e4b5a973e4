// Random(sizes, stream?): uniform on [0, 1), or standard normal. The numbers depend on the seed and the
// int64 stream. On stream 0 they are those of NumPy's RandomState(seed), which ONNX's reference
// implementation uses too. With `per_run` they also depend on the current RunSeed, and the seed only tells
// nodes apart.
#include "graph/ops/tensor/random.h"

#include <cmath>
#include <random>

#include "base/current.h"
#include "base/os/process.h"
#include "formats/element.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void random_rule(RuleContext& node) {
  const DType dtype = dtype_attribute(node, "dtype");
  node.set_dtype(0, dtype);
  node.require(is_float(dtype), "the dtype must be a float");
  if (node.has(1)) {
    require_indices(node, 1);
    require_one_element(node, 1);
  }
  if (!node.value(0).contents && node.env().is_proving()) node.set_rank(0, list_length(node, 0));
  node.set_dims(0, node.contents(0));
}

// 53 random bits.
double uniform(std::mt19937& engine) {
  const uint64_t high = engine() >> 5;
  return static_cast<double>(high << 26 | engine() >> 6) * 0x1p-53;
}

// Marsaglia's polar method.
std::pair<double, double> normal_pair(std::mt19937& engine) {
  while (true) {
    const double u = 2 * uniform(engine) - 1;
    const double v = 2 * uniform(engine) - 1;
    const double radius = u * u + v * v;
    if (radius == 0 || radius >= 1) continue;
    const double scale = std::sqrt(-2 * std::log(radius) / radius);
    return {scale * v, scale * u};
  }
}

std::mt19937 make_engine(const ReferenceArgs& args) {
  const auto stream = static_cast<uint64_t>(args.has(1) ? to_ints(args.inputs[1])[0] : 0);
  const auto seed = static_cast<uint64_t>(args.attributes.integer("seed"));
  const RunSeed* run = Current<const RunSeed>::get();
  if (args.attributes.integer("per_run") == 0 || run == nullptr) {
    // Odd, and large so that the streams of neighbouring seeds do not meet.
    constexpr uint32_t kStreamSpacing = 0x9E3779B9;
    return std::mt19937(static_cast<uint32_t>(seed + stream * kStreamSpacing));
  }
  const uint64_t process = run->is_drawn ? process_id() : 0;
  // A seed_seq takes 32 bits of each.
  std::seed_seq words{run->seed, run->seed >> 32, run->run, run->run >> 32,
                      stream,    stream >> 32,    seed,     process};
  return std::mt19937(words);
}

void random_reference(const ReferenceArgs& args) {
  std::mt19937 engine = make_engine(args);
  const bool is_normal = args.attributes.integer("normal") != 0;
  const Tensor& y = args.outputs[0];
  std::pair<double, double> pair;
  for (int64_t i = 0, count = y.count(); i < count; ++i) {
    if (is_normal && i % 2 == 0) pair = normal_pair(engine);
    store_double(y.dtype, y.data, i, is_normal ? (i % 2 == 0 ? pair.first : pair.second) : uniform(engine));
    // Rounding to the dtype may reach the end of the range.
    while (!is_normal && load_double(y.dtype, y.data, i) >= 1)
      store_double(y.dtype, y.data, i, uniform(engine));
  }
}

}  // namespace

std::vector<OpDef> random_ops() {
  const Attributes defaults{{"dtype", static_cast<int64_t>(DType::kF32)},
                            {"normal", int64_t{0}},
                            {"per_run", int64_t{0}},
                            {"seed", int64_t{0}}};
  return {{.name = "Random",
           .kind = OpKind::kRandom,
           .max_inputs = 2,
           .roles = {kParameterInput},
           .defaults = defaults,
           .rule = random_rule,
           .reference = random_reference}};
}

}  // namespace npurt
