#include "graph/parameters.h"

#include "base/error.h"

namespace npurt {

Parameters::Parameters(const Held* held) : held_(held) {}

Parameters::Held::~Held() = default;

void Parameters::Held::keep_open(const Dims& sizes) {
  for (const Dim& size : sizes) {
    if (!size.is_constant()) open_sizes.push_back(size);
  }
}

void Parameters::fail_to_find() { fail(ErrorCode::kInternal, "a node lacks the parameters of its op"); }

Dims join_dims(std::initializer_list<std::span<const Dim>> lists) {
  Dims all;
  for (const std::span<const Dim> list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

bool Permutation::is_identity() const {
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
    if (order[axis] != axis) return false;
  }
  return true;
}

}  // namespace npurt
