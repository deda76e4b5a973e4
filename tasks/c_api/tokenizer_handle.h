// What stands behind the C API's tokenizers.
#pragma once

#include <memory>

#include "npurt_tasks.h"
#include "tasks/text/tokenizer.h"

struct npurt_tokenizer {
  std::shared_ptr<const npurt::text::Tokenizer> tokenizer;
};
