#include "tasks/text/tokenizer.h"

#include <utility>

#include "tasks/text/added_tokens.h"
#include "tasks/text/chains/decoder.h"
#include "tasks/text/chains/normalizer.h"
#include "tasks/text/chains/post_processor.h"
#include "tasks/text/chains/pre_tokenizer.h"
#include "tasks/text/chains/steps.h"
#include "tasks/text/json.h"
#include "tasks/text/models/word_model.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// Which of the two transformers follows depends on its version, and on the tokenizer's class.
void refuse_contradictions(Json file, Json config) {
  const auto check = [&](std::string_view key, bool own) {
    if (config[key].boolean_or(own) == own) return;
    fail(ErrorCode::kInvalidModel,
         "'{}' in tokenizer_config.json contradicts tokenizer.json; load the tokenizer in transformers, and "
         "save it again",
         key);
  };
  if (const Json step = file["normalizer"]; step["type"].string_or("") == "BertNormalizer") {
    check("do_lower_case", step["lowercase"].boolean());
    check("strip_accents", step["strip_accents"].boolean_or(step["lowercase"].boolean()));
    check("tokenize_chinese_chars", step["handle_chinese_chars"].boolean());
  }
  if (const Json step = file["pre_tokenizer"]; step["type"].string_or("") == "ByteLevel")
    check("add_prefix_space", step["add_prefix_space"].boolean());
}

}  // namespace

struct Tokenizer::Parts {
  Parts(Json file, Json config)
      : model(read_word_model(file["model"])),
        normalizer(file["normalizer"]),
        added(file["added_tokens"], config["added_tokens_decoder"], model->vocabulary(), normalizer),
        pre_tokenizer(file["pre_tokenizer"]),
        post_processor(file["post_processor"], file["truncation"]),
        decoder(read_decoder(file["decoder"])) {
    // Padding is for batches, and a single text has none.
    file.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer",
                     "post_processor", "decoder", "model"});
    if (!file["version"].is_null()) read_choice(file["version"], {"1.0"});
    if (!config.is_null()) refuse_contradictions(file, config);
  }

  std::unique_ptr<WordModel> model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  std::vector<DecoderStep> decoder;
};

Tokenizer::Tokenizer(std::string_view tokenizer_json, std::string_view config_json) {
  const JsonDocument file(tokenizer_json, "tokenizer.json");
  parts_ = std::make_unique<Parts>(file.root(), JsonDocument(config_json, "tokenizer_config.json").root());
  if (const Json dropout = file.root()["model"]["dropout"]; !dropout.is_null() && dropout.number() != 0)
    refuse_name("setting", "dropout");
}

Tokenizer::Tokenizer(DecodesOnly, std::string_view tokenizer_json)
    : parts_(std::make_unique<Parts>(JsonDocument(tokenizer_json, "tokenizer.json").root(),
                                     JsonDocument("null", "tokenizer_config.json").root())) {}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return encode(MarkedText(text), options);
}

std::vector<TokenId> Tokenizer::encode(MarkedText text, const EncodeOptions& options) const {
  require_utf8(text.str(), "the text");
  const Parts& parts = *parts_;
  for (size_t at = 0; at < text.size() && (at == 0 || is_continuation(text.str()[at])); ++at)
    text.mark(at, kFromStart);
  std::vector<bool> control;
  if (text.marks() & ~kFromStart) control = parts.added.control_tokens(options.template_text);
  Encoding out{.barred = control.empty() ? nullptr : &control};
  parts.added.split(text, false, out, [&](size_t begin, size_t end) {
    const MarkedText normal = parts.normalizer.apply(text.slice(begin, end), options.lowercase);
    parts.added.split(normal, true, out, [&](size_t from, size_t to) {
      Piece piece{std::string_view(normal.str()).substr(from, to - from)};
      while (from + piece.from_start < to && normal.marks(from + piece.from_start) & kFromStart)
        ++piece.from_start;
      parts.pre_tokenizer.split(piece, [&](Piece word) { parts.model->encode(word.text, out); });
    });
  });
  parts.post_processor.apply(out.ids, options);
  return std::move(out.ids);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  StreamDecoder stream(*this, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text += stream.finish();
}

size_t Tokenizer::size() const { return parts_->added.special().size(); }

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  TokenId id = parts_->added.contents().find(token);
  if (id == kNoToken) id = parts_->model->vocabulary().find(token);
  return id == kNoToken ? std::nullopt : std::optional(id);
}

std::string_view Tokenizer::token(TokenId id) const {
  const Vocabulary& added = parts_->added.contents();
  return (added.has(id) ? added : parts_->model->vocabulary()).token(id);
}

bool Tokenizer::is_special(TokenId id) const {
  return id >= 0 && static_cast<size_t>(id) < size() && parts_->added.special()[id];
}

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      decoding_(std::make_unique<Decoding>(tokenizer.parts_->decoder)) {}

StreamDecoder::StreamDecoder(StreamDecoder&&) noexcept = default;
StreamDecoder& StreamDecoder::operator=(StreamDecoder&&) noexcept = default;
StreamDecoder::~StreamDecoder() = default;

std::string StreamDecoder::push(TokenId id) {
  std::string text;
  if (skip_special_tokens_ && tokenizer_->is_special(id)) return text;
  const Tokenizer::Parts& parts = *tokenizer_->parts_;
  if (const AddedToken* added = parts.added.find(id)) {
    decoding_->push(added->text, text);
  } else if (parts.model->vocabulary().has(id)) {
    decoding_->push(parts.model->vocabulary().token(id), text);
  }
  return text;
}

void StreamDecoder::skip(std::span<const TokenId> ids) {
  for (const TokenId id : ids) push(id);
  std::string dropped;
  decoding_->flush(dropped);
}

std::string StreamDecoder::finish() {
  std::string text;
  decoding_->finish(text);
  return text;
}

}  // namespace npurt::text
