// Makes an object the calling thread's current one of its type, until the end of a scope. It carries what a
// session imposes to code that knows of no session, such as an op's reference.
#pragma once

#include <utility>

namespace npurt {

template <typename T>
class Current {
 public:
  explicit Current(T* object) : outer_(std::exchange(slot(), object)) {}
  ~Current() { slot() = outer_; }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

  // Null outside any scope.
  static T* get() { return slot(); }

 private:
  static T*& slot() {
    thread_local T* object = nullptr;
    return object;
  }

  T* outer_;
};

}  // namespace npurt
