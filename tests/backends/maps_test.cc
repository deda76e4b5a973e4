// The DVM's elementwise instructions against the C library in double.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "backends/tile_check.h"
#include "base/error.h"
#include "formats/element.h"
#include "fusion/dvm/registry.h"

namespace npurt {
namespace {

using enum dvm::Opcode;

// A result may be off by relative x |exact| + absolute. With neither, it is the exact one rounded to float.
// NaN and infinities are always exact, and a zero at an input of zero has the exact one's sign.
struct FloatMap {
  dvm::Opcode opcode;
  int arity;
  double (*exact)(double, double);
  double relative = 0;
  double absolute = 0;
};

constexpr double kUlp = 0x1p-23;
constexpr double kDenormal = 0x1p-149;

double sigmoid(double x, double /*unused*/ = 0) { return 1 / (1 + std::exp(-x)); }
double gelu(double x, double /*unused*/) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }
double gelu_tanh(double x, double /*unused*/) {
  return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

constexpr FloatMap kFloatMaps[] = {
    {kAdd, 2, [](double a, double b) { return a + b; }},
    {kSub, 2, [](double a, double b) { return a - b; }},
    {kMul, 2, [](double a, double b) { return a * b; }},
    {kDiv, 2, [](double a, double b) { return a / b; }},
    {kPow, 2, [](double a, double b) { return std::pow(a, b); }, kUlp, kDenormal},
    {kMaximum, 2, [](double a, double b) { return std::isnan(a) || a > b ? a : b; }},
    {kMinimum, 2, [](double a, double b) { return std::isnan(a) || a < b ? a : b; }},
    {kNeg, 1, [](double x, double) { return -x; }},
    {kAbs, 1, [](double x, double) { return std::abs(x); }},
    {kSqrt, 1, [](double x, double) { return std::sqrt(x); }},
    {kReciprocal, 1, [](double x, double) { return 1 / x; }},
    {kRound, 1, [](double x, double) { return std::nearbyint(x); }},
    {kFloor, 1, [](double x, double) { return std::floor(x); }},
    {kCeil, 1, [](double x, double) { return std::ceil(x); }},
    {kTrunc, 1, [](double x, double) { return std::trunc(x); }},
    {kExp, 1, [](double x, double) { return std::exp(x); }, 2 * kUlp, kDenormal},
    {kLog, 1, [](double x, double) { return std::log(x); }, 3 * kUlp},
    {kExpm1, 1, [](double x, double) { return std::expm1(x); }, 2 * kUlp},
    {kLog1p, 1, [](double x, double) { return std::log1p(x); }, 3 * kUlp},
    {kSin, 1, [](double x, double) { return std::sin(x); }, kUlp, kDenormal},
    {kCos, 1, [](double x, double) { return std::cos(x); }, kUlp},
    {kTanh, 1, [](double x, double) { return std::tanh(x); }, 4 * kUlp, kDenormal},
    {kErf, 1, [](double x, double) { return std::erf(x); }, 4 * kUlp, kDenormal},
    // The lower tails of these four are accurate only beside their other results.
    {kSigmoid, 1, sigmoid, 4 * kUlp, 1e-8},
    {kSilu, 1, [](double x, double) { return x * sigmoid(x); }, 4 * kUlp, 1e-7},
    {kGelu, 1, gelu, 4 * kUlp, 2e-7},
    {kGeluTanh, 1, gelu_tanh, 4 * kUlp, 1e-7},
    {kLess, 2, [](double a, double b) -> double { return a < b; }},
    {kLessEqual, 2, [](double a, double b) -> double { return a <= b; }},
    {kGreater, 2, [](double a, double b) -> double { return a > b; }},
    {kGreaterEqual, 2, [](double a, double b) -> double { return a >= b; }},
    {kEqual, 2, [](double a, double b) -> double { return a == b; }},
    {kIsNan, 1, [](double x, double) -> double { return std::isnan(x); }},
    {kIsFinite, 1, [](double x, double) -> double { return std::isfinite(x); }},
};

struct BoolMap {
  dvm::Opcode opcode;
  int arity;
  int64_t (*exact)(int64_t, int64_t);
};

constexpr BoolMap kBoolMaps[] = {
    {kAnd, 2, [](int64_t a, int64_t b) -> int64_t { return a + b == 2; }},
    {kOr, 2, [](int64_t a, int64_t b) -> int64_t { return a + b > 0; }},
    {kXor, 2, [](int64_t a, int64_t b) -> int64_t { return a != b; }},
    {kNot, 1, [](int64_t x, int64_t) { return 1 - x; }},
};

// Every pair, as two rows.
template <typename T>
std::array<std::vector<T>, 2> pairs_of(const std::vector<T>& numbers) {
  std::array<std::vector<T>, 2> rows;
  for (const T first : numbers) {
    rows[0].insert(rows[0].end(), numbers.begin(), numbers.end());
    rows[1].insert(rows[1].end(), numbers.size(), first);
  }
  return rows;
}

bool is_within_bound(const FloatMap& map, double input, double got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(got);
  // Which zero the larger of two is, is left open.
  const bool sign_counts =
      map.opcode != kMaximum && map.opcode != kMinimum && (map.relative == 0 || input == 0);
  if (got == rounded) return !sign_counts || std::signbit(got) == std::signbit(rounded);
  return std::isfinite(rounded) && std::abs(got - exact) <= map.relative * std::abs(exact) + map.absolute;
}

void check_float_map(const FloatMap& map, const std::array<std::vector<double>, 2>& rows) {
  std::vector<Tensor> operands;
  for (int k = 0; k < map.arity; ++k)
    operands.push_back(from_doubles(DType::kF32, {std::ssize(rows[k])}, rows[k]));
  const DType result = map.opcode >= kLess ? DType::kI32 : DType::kF32;
  for (const Isa isa : supported_isas()) {
    INFO(fmt::format("{} on {}", dvm::mnemonic(map.opcode), isa_name(isa)));
    const TileFunction function = tile_function(map.opcode, isa);
    const std::vector<double> got = to_doubles(apply_to_row(function, operands, result));
    std::string problem;
    for (size_t i = 0; i < got.size() && problem.empty(); ++i) {
      const double exact = map.exact(rows[0][i], rows[1][i]);
      if (!is_within_bound(map, rows[0][i], got[i], exact))
        problem = fmt::format("({}, {}) gives {}, not {}", rows[0][i], rows[1][i], got[i], exact);
    }
    CHECK_MESSAGE(problem.empty(), problem);
    check_tiles(function, operands, result);
  }
}

void check_bool_map(const BoolMap& map, const std::vector<int64_t>& numbers) {
  const auto rows = pairs_of(to_ints(from_ints(DType::kI32, {std::ssize(numbers)}, numbers)));
  std::vector<Tensor> operands;
  for (int k = 0; k < map.arity; ++k)
    operands.push_back(from_ints(DType::kI32, {std::ssize(rows[k])}, rows[k]));
  std::vector<int64_t> wanted;
  for (size_t i = 0; i < rows[0].size(); ++i)
    wanted.push_back(static_cast<int32_t>(map.exact(rows[0][i], rows[1][i])));
  for (const Isa isa : supported_isas()) {
    INFO(fmt::format("{} on {}", dvm::mnemonic(map.opcode), isa_name(isa)));
    const TileFunction function = tile_function(map.opcode, isa);
    CHECK(to_ints(apply_to_row(function, operands, DType::kI32)) == wanted);
    check_tiles(function, operands, DType::kI32);
  }
}

std::vector<int64_t> some_bools(size_t count) {
  std::vector<int64_t> bools(count);
  for (size_t i = 0; i < count; ++i) bools[i] = i * i % 7 < 2 ? 1 : 0;
  return bools;
}

TEST_CASE("float maps keep their error bounds on special values") {
  const auto rows = pairs_of(special_floats());
  for (const FloatMap& map : kFloatMaps) check_float_map(map, rows);
}

TEST_CASE("float maps keep their error bounds on a sweep") {
  const std::vector<double> numbers = swept_floats(40001);
  for (const FloatMap& map : kFloatMaps) check_float_map(map, {numbers, {numbers.rbegin(), numbers.rend()}});
}

const FloatMap& float_map(dvm::Opcode opcode) {
  return *std::ranges::find(kFloatMaps, opcode, &FloatMap::opcode);
}

TEST_CASE("sin and cos keep their relative error beside their zeros, at angles of all sizes") {
  std::vector<double> angles;
  for (double quarters = 1; quarters < 0x1p26; quarters = std::ceil(quarters * 1.0005)) {
    const auto angle = static_cast<float>(quarters * M_PI_2);
    angles.insert(angles.end(), {angle, -angle, std::nextafter(angle, 0.0F)});
  }
  for (const dvm::Opcode opcode : {kSin, kCos}) check_float_map(float_map(opcode), {angles, angles});
}

TEST_CASE("gelu keeps a relative error far into its lower tail") {
  for (const auto& [lowest, relative] :
       {std::pair(-1.0, 2e-6), std::pair(-3.0, 1e-5), std::pair(-5.0, 3e-4)}) {
    std::vector<double> numbers;
    for (int i = 0; i < 4000; ++i) numbers.push_back(static_cast<float>(lowest * (1 - i / 2000.0)));
    check_float_map({kGelu, 1, gelu, relative}, {numbers, numbers});
  }
}

TEST_CASE("pow keeps its error bound up to the ends of the range") {
  std::array<std::vector<double>, 2> rows;
  for (const double base : swept_floats(20001)) {
    const double exponent = static_cast<double>(rows[0].size() % 281) - 151.3;
    rows[0].push_back(std::abs(static_cast<float>(base)));
    rows[1].push_back(static_cast<float>(exponent / std::log2(rows[0].back())));
  }
  check_float_map(float_map(kPow), rows);
}

TEST_CASE("pow is exact where a whole power is a float, with the sign of a zero") {
  std::array<std::vector<double>, 2> rows;
  for (int base = -200; base <= 200; ++base) {
    for (int exponent = -160; exponent <= 160; ++exponent) {
      const double power = std::pow(base, exponent);
      if (base != 0 && (power == 0 || std::isinf(power) || static_cast<float>(power) != power)) continue;
      rows[0].push_back(base == 0 ? -0.0 : base);
      rows[1].push_back(exponent);
    }
  }
  check_float_map({kPow, 2, float_map(kPow).exact}, rows);
}

TEST_CASE("logic follows its truth tables") {
  for (const BoolMap& map : kBoolMaps) check_bool_map(map, some_bools(23));
}

TEST_CASE("select passes on the bits of the operand that it picks") {
  const auto rows = pairs_of(special_floats());
  const Shape shape{std::ssize(rows[0])};
  const std::vector<Tensor> operands{from_ints(DType::kI32, shape, some_bools(shape[0])),
                                     from_doubles(DType::kF32, shape, rows[0]),
                                     from_doubles(DType::kF32, shape, rows[1])};
  std::vector<int64_t> wanted(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i)
    wanted[i] = operands[2 - operands[0].as<int32_t>()[i]].as<int32_t>()[i];
  for (const Isa isa : supported_isas()) {
    const TileFunction function = tile_function(kSelect, isa);
    CHECK(to_ints(apply_to_row(function, operands, DType::kI32)) == wanted);
    check_tiles(function, operands, DType::kI32);
  }
}

TEST_CASE("every elementwise instruction is tested") {
  for (int number = static_cast<int>(kAdd); number < static_cast<int>(kSelect); ++number) {
    const auto is_it = [&](const auto& map) { return static_cast<int>(map.opcode) == number; };
    const bool found = std::any_of(std::begin(kFloatMaps), std::end(kFloatMaps), is_it) ||
                       std::any_of(std::begin(kBoolMaps), std::end(kBoolMaps), is_it);
    CHECK_MESSAGE(found, std::string(dvm::mnemonic(static_cast<dvm::Opcode>(number))));
  }
}

}  // namespace
}  // namespace npurt
