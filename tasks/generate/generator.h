// What the chats on one language model share.
#pragma once

#include <memory>

#include "tasks/generate/fair_mutex.h"
#include "tasks/generate/scheduler.h"

namespace npurt::tasks {

struct Generator {
  Generator(const npurt_model* model, const Assets& assets, const npurt_options* options);

  const std::shared_ptr<const text::Tokenizer> tokenizer;
  const text::ChatTemplate chat_template;
  const GenerationConfig config;
  FairMutex mutex;  // For the scheduler, and the replies that it has been given.
  Scheduler scheduler;
};

}  // namespace npurt::tasks
