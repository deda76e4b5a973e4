#include "importers/hub/architectures.h"

namespace npurt::hub {
namespace {

constexpr Architecture kArchitectures[] = {
    {"bert", "embed", build_bert},           {"camembert", "embed", build_roberta},
    {"gemma3", "generate", build_gemma3},    {"gemma3_text", "generate", build_gemma3_text},
    {"llama", "generate", build_llama},      {"mistral", "generate", build_mistral},
    {"mpnet", "embed", build_mpnet},         {"phi3", "generate", build_phi3},
    {"qwen2", "generate", build_qwen2},      {"qwen3", "generate", build_qwen3},
    {"roberta", "embed", build_roberta},     {"whisper", "transcribe", build_whisper},
    {"xlm-roberta", "embed", build_roberta},
};

}  // namespace

const Architecture& find_architecture(const Config& config) {
  const std::string type = config.text("model_type");
  std::string known;
  for (const Architecture& row : kArchitectures) {
    if (row.model_type == type) return row;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", row.model_type);
  }
  config.refuse("model_type", fmt::format("npurt knows the architectures {}, and runs others from an ONNX "
                                          "export ('optimum-cli export onnx')",
                                          known));
}

}  // namespace npurt::hub
