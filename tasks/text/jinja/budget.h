// The limits on one rendering. Time is counted in steps, so that a template passes or fails alike on every
// machine.
#pragma once

#include <cstddef>

namespace npurt::text::jinja {

struct Limits {
  size_t steps;
  size_t bytes;  // In all strings and lists that are alive at once.
};

// While it exists, what this thread's templates do counts against it. It must outlive their values.
class Budget {
 public:
  explicit Budget(Limits limits);
  Budget(const Budget&) = delete;
  ~Budget();

 private:
  friend void spend(size_t steps);
  friend void check_room(size_t bytes);
  friend class HeldBytes;

  Limits limits_;
  Limits used_{};
  Budget* outer_;
};

// A step is about the time that one expression takes.
void spend(size_t steps = 1);
// For copying, comparing or searching, and for a loop over characters.
inline void spend_on_copy(size_t bytes) { spend(1 + bytes / 128); }
inline void spend_on_scan(size_t bytes) { spend(1 + bytes / 4); }
// Fails unless so many more bytes fit.
void check_room(size_t bytes);

// Memory that counts for as long as this lives.
class HeldBytes {
 public:
  HeldBytes() : HeldBytes(0) {}
  explicit HeldBytes(size_t bytes);
  HeldBytes(const HeldBytes&) = delete;
  ~HeldBytes();
  void add(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// One level of recursion.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace npurt::text::jinja
