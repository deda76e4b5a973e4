// A tokenizer.json, which gives the ids and the text that Hugging Face's `tokenizers` gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/marked_text.h"

namespace npurt::text {

using TokenId = int32_t;

struct EncodeOptions {
  // Adds the post-processor's tokens, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  // Cuts the ids to max_length, or else to the file's own limit if it has one. The post-processor's tokens
  // count, and are kept.
  bool truncate = true;
  std::optional<size_t> max_length;
  // With max_length: drops the first tokens of a long text instead of the last.
  bool keep_end = false;
  // As if the normalizer began with Lowercase.
  bool lowercase = false;
  // What a chat template can write. The added tokens in it are its markers, whether or not they are special.
  std::string_view template_text;
};

// Immutable, so threads may share it. Failures are thrown as Error: kInvalidModel or kUnsupported for the
// file, and kInvalidArgument for text that is not UTF-8.
class Tokenizer {
 public:
  // With a tokenizer_config.json it is transformers', which adds that file's tokens.
  explicit Tokenizer(std::string_view tokenizer_json, std::string_view config_json = "null");
  // For a caller that never encodes. It takes a file with BPE's dropout, which makes only encoding random.
  struct DecodesOnly {};
  Tokenizer(DecodesOnly, std::string_view tokenizer_json);
  ~Tokenizer();

  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;
  // Bytes that are marked kFromMessage never become part of a special token, nor kFromOutside of a marker.
  std::vector<TokenId> encode(MarkedText text, const EncodeOptions& options = {}) const;

  // Leaves out ids that name no token, since a model often has more logits than tokens. Bytes that are not
  // UTF-8 become U+FFFD.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = true) const;

  // The highest id and one.
  size_t size() const;
  std::optional<TokenId> find(std::string_view token) const;
  // As the vocabulary spells it. Empty where the id names none.
  std::string_view token(TokenId id) const;
  bool is_special(TokenId id) const;

 private:
  friend class StreamDecoder;
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

class Decoding;

// Decodes token by token. The tokenizer must outlive it.
class StreamDecoder {
 public:
  explicit StreamDecoder(const Tokenizer& tokenizer, bool skip_special_tokens = true);
  StreamDecoder(StreamDecoder&&) noexcept;
  StreamDecoder& operator=(StreamDecoder&&) noexcept;
  ~StreamDecoder();

  // The whole characters that this token completes, which may be none.
  std::string push(TokenId id);
  // Passes over a prompt that the next tokens continue, so that the space before their first word is kept.
  void skip(std::span<const TokenId> ids);
  // What was held back. With it, the pieces join to what decode() gives.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::unique_ptr<Decoding> decoding_;
};

}  // namespace npurt::text
