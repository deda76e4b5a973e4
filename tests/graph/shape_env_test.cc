#include "graph/sizes/shape_env.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <limits>

#include "base/function_ref.h"
#include "graph/random_dim.h"

namespace npurt {
namespace {

using Ask = FunctionRef<Dim(ShapeEnv&, const Dim&, const Dim&)>;
using Truth = FunctionRef<int64_t(int64_t, int64_t)>;

constexpr int64_t kClash = -1000;

ShapeEnv env_with(ShapeEnv::Mode mode, const Shape& hints) {
  ShapeEnv env(mode);
  for (const int64_t hint : hints) env.new_symbol({}, hint);
  return env;
}

bool passes_guards(const ShapeEnv& env, const Shape& point) {
  return std::ranges::all_of(env.guards(), [&](const Guard& guard) { return guard.holds(point); });
}

// An answer must be right wherever its guards pass, and the hints must pass them. A proof has none.
void check_answers(ShapeEnv::Mode mode, Ask ask, Truth truth) {
  RandomDims random(1);
  int answered = 0;
  for (int round = 0; round < 1000; ++round) {
    const Sampled a = random.draw(round % 3);
    const Sampled b = random.draw(round % 2);
    INFO(a.dim.text(), " and ", b.dim.text());
    ShapeEnv env = env_with(mode, random.points()[round % random.points().size()]);
    Dim answer;
    try {
      answer = ask(env, a.dim, b.dim);
    } catch (const Undecided&) {
      REQUIRE(env.is_proving());
      continue;
    }
    ++answered;
    REQUIRE((env.is_proving() ? env.guards().empty() : passes_guards(env, env.hints())));
    for (size_t i = 0; i < a.values.size(); ++i) {
      const Shape& point = random.points()[i];
      if (passes_guards(env, point)) REQUIRE(answer.evaluate(point) == truth(a.values[i], b.values[i]));
    }
  }
  CHECK(answered > 50);
}

}  // namespace

TEST_CASE("proofs and guarded answers agree with plain integers") {
  for (const auto mode : {ShapeEnv::Mode::kProve, ShapeEnv::Mode::kAssume}) {
    check_answers(
        mode, [](ShapeEnv& env, Dim a, Dim b) { return env.equal(a, b); }, std::equal_to());
    check_answers(
        mode, [](ShapeEnv& env, Dim a, Dim b) { return env.less(a, b); }, std::less());
    check_answers(
        mode, [](ShapeEnv& env, Dim a, Dim b) { return env.min(a, b); }, std::ranges::min);
    check_answers(
        mode, [](ShapeEnv& env, Dim a, Dim b) { return env.max(a, b); }, std::ranges::max);
    check_answers(
        mode, [](ShapeEnv& env, Dim a, Dim) { return env.fix(a); }, [](int64_t a, int64_t) { return a; });
  }
}

TEST_CASE("a guarded broadcast follows NumPy's rule") {
  RandomDims random(2);
  for (int round = 0; round < 1000; ++round) {
    const Sampled a = random.draw(round % 2);
    const Sampled b = random.draw(0);
    ShapeEnv env = env_with(ShapeEnv::Mode::kAssume, random.points()[round % random.points().size()]);
    const std::optional<Dim> result = env.broadcast(a.dim, b.dim);
    for (size_t i = 0; i < a.values.size(); ++i) {
      const Shape& point = random.points()[i];
      // A clash ends the plan, so it holds for the hints alone.
      if (point != env.hints() && !(result && passes_guards(env, point))) continue;
      const int64_t x = a.values[i];
      const int64_t y = b.values[i];
      REQUIRE(result.value_or(kClash).evaluate(point) == (x == 1 ? y : (y == 1 || y == x ? x : kClash)));
    }
  }
}

TEST_CASE("an expectation fails only where it is known to") {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  const Dim s = env.new_symbol();
  CHECK(env.expect_equal(s, 7));
  CHECK(!env.expect_equal(s, s + 1));
  CHECK(env.expect_at_least(s, 7));
  CHECK(!env.expect_at_least(-1, s));
  CHECK(env.expect_at_least(0, s));  // The axis may be empty.
  CHECK(env.expect_equal(s + 1, 1));
}

TEST_CASE("an exporter's 'to the end' exceeds every symbol, and needs no guard") {
  ShapeEnv env(ShapeEnv::Mode::kAssume);
  const Dim s = env.new_symbol("s", 9);
  CHECK(env.min(s, std::numeric_limits<int32_t>::max()) == s);
  CHECK(env.min(s * 2, std::numeric_limits<int64_t>::max()) == s * 2);
  CHECK(env.max(s, std::numeric_limits<int64_t>::min()) == s);
  CHECK(env.guards().empty());
}

}  // namespace npurt
