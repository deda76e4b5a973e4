// The architectures that a config.json can name. Each is a function in architectures/, and a row of the table
// in architectures.cc.
#pragma once

#include <string_view>

#include "importers/hub/network.h"

namespace npurt::hub {

struct Architecture {
  std::string_view model_type;
  std::string_view task;  // For the metadata's npurt.task.
  void (*build)(Import&);
};

// Refuses an unknown model_type, and lists the known ones.
const Architecture& find_architecture(const Config& config);

// In architectures/decoders.cc.
void build_llama(Import& import);
void build_mistral(Import& import);
void build_qwen2(Import& import);
void build_qwen3(Import& import);
void build_gemma3(Import& import);
void build_gemma3_text(Import& import);
void build_phi3(Import& import);

// In architectures/encoders.cc.
void build_bert(Import& import);
void build_mpnet(Import& import);
void build_roberta(Import& import);

// In architectures/whisper.cc.
void build_whisper(Import& import);

}  // namespace npurt::hub
