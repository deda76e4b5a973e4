// The second chain of a tokenizer, which cuts the text into words. No token spans two of them.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "tasks/text/json.h"

namespace npurt::text {

struct Piece {
  std::string_view text;
  // How many of its first bytes stem from the text's first character.
  size_t from_start = 0;
};

class PreTokenizer {
 public:
  // A piece's text lasts for the call.
  using Sink = FunctionRef<void(Piece)>;

  explicit PreTokenizer(Json chain);
  // Gives no empty piece.
  void split(Piece piece, Sink sink) const { run(0, piece, sink); }

 private:
  void add(Json step);
  void run(size_t step, Piece piece, Sink sink) const;

  std::vector<std::function<void(Piece, Sink)>> steps_;
  bool spells_bytes_ = false;
};

}  // namespace npurt::text
