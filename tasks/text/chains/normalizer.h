// The first chain of a tokenizer, which rewrites the text.
#pragma once

#include <functional>
#include <vector>

#include "tasks/text/json.h"
#include "tasks/text/marked_text.h"

namespace npurt::text {

class Normalizer {
 public:
  explicit Normalizer(Json chain);
  MarkedText apply(MarkedText text, bool lowercase_first = false) const;

 private:
  void add(Json step);
  void add_bert(Json step);

  // A step whose result would be far longer than `limit` fails.
  std::vector<std::function<MarkedText(MarkedText, size_t limit)>> steps_;
};

}  // namespace npurt::text
