// What a node's rule works out from its attributes and inputs: wrapped axes, clamped starts, automatic
// padding. References, kernels and the planner read it, so that none derives it again. It is never saved.
#pragma once

#include <memory>
#include <typeinfo>

#include "graph/sizes/dim.h"

namespace npurt {

// Holds one struct that has ==. A struct with Dims in it lists them in `Dims sizes() const`, so that the
// planner knows which open sizes a step depends on. The common ones are below, and the rest stand beside
// their ops.
class Parameters {
 public:
  Parameters() = default;
  template <typename P>
  explicit Parameters(P parameters)
      : Parameters(static_cast<const Held*>(new Holder<P>(std::move(parameters)))) {}

  // Null for another type, and where the rule could not run to its end.
  template <typename P>
  const P* find() const {
    const Held* held = held_.get();
    return held != nullptr && typeid(*held) == typeid(Holder<P>)
               ? &static_cast<const Holder<P>&>(*held).parameters
               : nullptr;
  }

  template <typename P>
  const P& as() const {
    const P* found = find<P>();
    if (found == nullptr) fail_to_find();
    return *found;
  }

  template <typename P>
  bool equals(const P& other) const {
    const P* found = find<P>();
    return found != nullptr && *found == other;
  }

  // Those of its sizes that are not constants.
  std::span<const Dim> open_sizes() const { return held_ ? held_->open_sizes : std::span<const Dim>(); }

  bool operator==(const Parameters& other) const { return held_ ? held_->equals(other) : !other.held_; }

 private:
  struct Held {
    virtual ~Held();
    virtual bool equals(const Parameters& other) const = 0;
    void keep_open(const Dims& sizes);

    Dims open_sizes;
  };

  template <typename P>
  struct Holder final : Held {
    explicit Holder(P given) : parameters(std::move(given)) {
      if constexpr (requires { parameters.sizes(); }) keep_open(parameters.sizes());
    }
    bool equals(const Parameters& other) const override { return other.equals(parameters); }

    P parameters;
  };

  explicit Parameters(const Held* held);
  [[noreturn]] static void fail_to_find();

  std::shared_ptr<const Held> held_;
};

// For sizes().
Dims join_dims(std::initializer_list<std::span<const Dim>> lists);

// Axes are counted from 0.
struct Axis {
  int64_t axis;
  bool operator==(const Axis&) const = default;
};

// Those that a reduction, a softmax or a norm runs over, ascending.
struct ReducedAxes {
  Shape axes;
  bool operator==(const ReducedAxes&) const = default;
};

// For each axis of the result, the input's axis.
struct Permutation {
  Shape order;
  bool is_identity() const;
  bool operator==(const Permutation&) const = default;
};

// For each axis, the first index that is taken and the distance to the next.
struct Slicing {
  // Takes `rank` axes from their starts.
  static Slicing whole(size_t rank) { return {Dims(rank, 0), Shape(rank, 1)}; }

  Dims starts;
  Shape steps;
  Dims sizes() const { return starts; }
  bool operator==(const Slicing&) const = default;
};

// For each axis, the elements that are added at each end. A negative number crops.
struct Padding {
  Dims before;
  Dims after;
  Dims sizes() const { return join_dims({before, after}); }
  bool operator==(const Padding&) const = default;
};

}  // namespace npurt
