#include "tasks/generate/generator.h"

namespace npurt::tasks {

Generator::Generator(const npurt_model* model, const Assets& assets, const npurt_options* options)
    : tokenizer(std::make_shared<const text::Tokenizer>(
          assets.read("tokenizer.json"), assets.find("tokenizer_config.json").value_or("null"))),
      chat_template(assets.find("tokenizer_config.json").value_or(""),
                    assets.find("chat_template.jinja").value_or(""),
                    assets.find("special_tokens_map.json").value_or("")),
      config(assets, *tokenizer, chat_template),
      scheduler(model, options, config) {}

}  // namespace npurt::tasks
