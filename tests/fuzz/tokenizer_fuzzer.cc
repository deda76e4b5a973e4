// Reads a tokenizer.json, encodes a text, and decodes both its ids and its bytes taken as ids.
#include <vector>

#include "fuzz/text_checks.h"
#include "tasks/text/tokenizer.h"

namespace npurt::fuzz {
namespace {

void check_decoding(const text::Tokenizer& tokenizer, const std::vector<text::TokenId>& ids) {
  require_whole_characters(tokenizer.decode(ids, false));
  text::StreamDecoder stream(tokenizer);
  stream.skip(std::span(ids).first(ids.size() / 2));
  for (const text::TokenId id : ids) require_whole_characters(stream.push(id));
  require_whole_characters(stream.finish());
}

void check(const std::string& file, const std::string& sample) {
  const text::Tokenizer tokenizer(file);
  std::vector<text::TokenId> ids;
  for (const char byte : sample) ids.push_back(byte % static_cast<int>(tokenizer.size() + 1));
  allow_clear_refusal([&] { check_decoding(tokenizer, ids); });
  check_decoding(tokenizer, tokenizer.encode(sample));
  // The only special token that plain text may give is the one for what is unknown.
  text::TokenId unknown = -1;
  for (const text::TokenId id :
       tokenizer.encode(text::MarkedText(sample, text::kFromMessage), {.add_special_tokens = false})) {
    require(id >= 0 && static_cast<size_t>(id) < tokenizer.size());
    if (!tokenizer.is_special(id)) continue;
    require(unknown == -1 || unknown == id);
    unknown = id;
  }
}

}  // namespace
}  // namespace npurt::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto input = npurt::fuzz::file_and_text(data, size);
  npurt::fuzz::allow_clear_refusal([&] { npurt::fuzz::check(input.first, input.second); });
  return 0;
}
