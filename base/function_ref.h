// A borrowed callable. Unlike std::function it never allocates, so it may be used on the run path.
#pragma once

#include <type_traits>
#include <utility>

namespace npurt {

template <typename Signature>
class FunctionRef;

template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename Callable>
  FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable), invoke_([](const void* target, Args... args) -> Result {
          return (*static_cast<const Callable*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Args...);
};

}  // namespace npurt
