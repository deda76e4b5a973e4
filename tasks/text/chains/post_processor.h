// The last chain of encoding, which cuts the ids to length and puts special tokens around them.
#pragma once

#include <optional>
#include <vector>

#include "tasks/text/json.h"
#include "tasks/text/tokenizer.h"

namespace npurt::text {

class PostProcessor {
 public:
  PostProcessor(Json chain, Json truncation);
  void apply(std::vector<TokenId>& ids, const EncodeOptions& options) const;

 private:
  void add_template(Json step);

  std::vector<TokenId> before_, after_;
  std::optional<size_t> max_length_;
  bool keeps_end_ = false;
};

}  // namespace npurt::text
