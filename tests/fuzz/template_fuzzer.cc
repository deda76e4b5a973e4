// Renders a chat template with variables from JSON, and checks that their text keeps its mark.
#include "fuzz/text_checks.h"
#include "tasks/text/jinja/template.h"

namespace npurt::fuzz {
namespace {

// The seeds' messages have this character, and their templates cannot make it without an escape.
constexpr std::string_view kTracer = "😀";

void check(const std::string& source, const std::string& json) {
  namespace jinja = text::jinja;
  const jinja::Template parsed(source);
  const text::JsonDocument document(json, "the variables");
  const jinja::Budget budget({.steps = 50'000, .bytes = 1 << 20});
  jinja::Variables variables;
  for (text::Json member : document.root().members()) {
    variables[std::string(member.key())] = jinja::from_json(member, text::kFromMessage);
  }
  const text::MarkedText out = parsed.render(std::move(variables));
  require_whole_characters(out.str());
  if (source.find(kTracer) != source.npos || source.find("\\U") != source.npos) return;
  for (size_t at = 0; (at = out.str().find(kTracer, at)) != source.npos; ++at)
    require(out.marks(at) == text::kFromMessage);
}

}  // namespace
}  // namespace npurt::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto input = npurt::fuzz::file_and_text(data, size);
  npurt::fuzz::allow_clear_refusal([&] { npurt::fuzz::check(input.first, input.second); });
  return 0;
}
