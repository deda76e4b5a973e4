#include "tasks/text/chains/post_processor.h"

#include "tasks/text/chains/steps.h"
#include "tasks/text/models/vocabulary.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// Real templates add up to four.
constexpr size_t kMostTemplateTokens = 1024;

// ["[CLS]", 101]
TokenId read_named_id(Json pair) {
  if (pair.elements().size != 2)
    fail(ErrorCode::kInvalidModel, "tokenizer.json: \"{}\" is not [token, id]", pair.key());
  return checked_id((*++pair.elements().begin()).count());
}

}  // namespace

PostProcessor::PostProcessor(Json chain, Json truncation) {
  for (Json step : read_steps(chain, "processors")) {
    const std::string_view type = step["type"].string();
    if (type == "TemplateProcessing") {
      add_template(step);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      step.allow_only({"type", "cls", "sep", "trim_offsets", "add_prefix_space"});
      before_.insert(before_.begin(), read_named_id(step["cls"]));
      after_.push_back(read_named_id(step["sep"]));
    } else if (type == "ByteLevel") {
      // It changes only the tokens' offsets in the text.
      step.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    } else {
      refuse_name("post-processor", type);
    }
  }
  if (truncation.is_null()) return;
  // The stride shapes only what overflows.
  truncation.allow_only({"direction", "max_length", "strategy", "stride"});
  max_length_ = truncation["max_length"].count();
  if (!truncation["direction"].is_null())
    keeps_end_ = read_choice(truncation["direction"], {"Right", "Left"});
  if (!truncation["strategy"].is_null()) read_choice(truncation["strategy"], {"LongestFirst", "OnlyFirst"});
}

void PostProcessor::add_template(Json step) {
  step.allow_only({"type", "single", "pair", "special_tokens"});
  std::vector<TokenId> before;
  size_t sequences = 0;
  for (Json piece : step["single"].elements()) {
    piece.allow_only({"Sequence", "SpecialToken"});
    if (!piece["Sequence"].is_null()) {
      read_choice(piece["Sequence"]["id"], {"A"});
      ++sequences;
      continue;
    }
    const std::string_view name = piece["SpecialToken"]["id"].string();
    const Json token = step["special_tokens"][name];
    if (token.is_null()) {
      fail(ErrorCode::kInvalidModel, "tokenizer.json: the post-processor gives no id for \"{}\"",
           excerpt(name));
    }
    for (Json id : token["ids"].elements())
      (sequences > 0 ? after_ : before).push_back(checked_id(id.count()));
    if (before.size() + after_.size() > kMostTemplateTokens) {
      fail(ErrorCode::kUnsupported, "tokenizer.json: the post-processor adds more than {} tokens",
           kMostTemplateTokens);
    }
  }
  if (sequences != 1)
    fail(ErrorCode::kUnsupported, "tokenizer.json: the template \"single\" must hold the text once");
  before_.insert(before_.begin(), before.begin(), before.end());
}

void PostProcessor::apply(std::vector<TokenId>& ids, const EncodeOptions& options) const {
  const std::optional<size_t> limit = options.max_length ? options.max_length : max_length_;
  if (options.truncate && limit) {
    const size_t added = options.add_special_tokens ? before_.size() + after_.size() : 0;
    if (*limit < added)
      fail(kInvalid, "a length of {} has no room for the tokenizer's {} special tokens", *limit, added);
    if (const size_t room = *limit - added; ids.size() > room) {
      const bool keep_end = options.max_length ? options.keep_end : keeps_end_;
      keep_end ? ids.erase(ids.begin(), ids.end() - room) : ids.erase(ids.begin() + room, ids.end());
    }
  }
  if (!options.add_special_tokens) return;
  ids.insert(ids.begin(), before_.begin(), before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
}

}  // namespace npurt::text
