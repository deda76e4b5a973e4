// What sentence-transformers puts around an encoder: the settings for its tokenizer, its pooling, and the
// layers after that. A folder without modules.json gets mean pooling alone, as it does there.
#pragma once

#include <string>
#include <vector>

#include "importers/hub/network.h"

namespace npurt::hub {

class SentenceModules {
 public:
  // Notes in the metadata how texts become at most `most_tokens` tokens.
  SentenceModules(Import& import, int64_t most_tokens);

  // Whether a prompt's tokens are left out of the pooling.
  bool skips_prompt() const { return skips_prompt_; }
  // Whether the pooling reads one token alone.
  bool picks_token() const;
  // That token's place in each row of the bools `pooled` [batch, length], as [batch, 1].
  ValueId picked_token(Network& net, ValueId pooled) const;

  // From [batch, length, width] to [batch, width for each mode].
  ValueId pool(Network& net, ValueId tokens, ValueId pooled) const;
  // The layers after the pooling.
  ValueId finish(Network& net, ValueId sentences) const;

 private:
  struct Module {
    std::string type;  // Without its package.
    std::string folder;
  };

  void read_pooling(const Module& module);
  ValueId dense(ValueId x, const Module& module) const;

  Import& import_;
  std::vector<std::string> modes_;
  bool skips_prompt_ = false;
  std::vector<Module> later_;
};

}  // namespace npurt::hub
