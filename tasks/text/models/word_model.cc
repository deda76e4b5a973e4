#include "tasks/text/models/word_model.h"

#include "tasks/text/chains/steps.h"

namespace npurt::text {
namespace {

// An object from tokens to ids, or a list of [token, score].
Vocabulary read_vocabulary(Json json) {
  const Json::Range entries = json.is_array() ? json.elements() : json.members();
  if (entries.size == 0)
    fail(ErrorCode::kInvalidModel, "tokenizer.json: the model's \"vocab\" is missing or empty");
  Vocabulary vocabulary(entries.size);
  size_t index = 0;
  for (Json entry : entries) {
    if (json.is_object()) {
      vocabulary.add(entry.key(), checked_id(entry.count()));
    } else if (entry.elements().size == 2) {
      vocabulary.add((*entry.elements().begin()).string(), checked_id(index++));
    } else {
      fail(ErrorCode::kInvalidModel, "tokenizer.json: entry {} of \"vocab\" is not [token, score]", index);
    }
  }
  return vocabulary;
}

}  // namespace

WordModel::WordModel(Json model) : vocabulary_(read_vocabulary(model["vocab"])) {
  if (!model["unk_token"].is_null()) unknown_ = vocabulary_.find(model["unk_token"].string());
  const bool falls_back = model["byte_fallback"].boolean_or(false);
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = falls_back ? vocabulary_.find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
}

TokenId WordModel::unknown() const {
  if (unknown_ == kNoToken) {
    fail(ErrorCode::kInvalidModel,
         "the tokenizer cannot spell this text, and its vocabulary has no unknown token");
  }
  return unknown_;
}

bool WordModel::append_byte_tokens(std::string_view text, Encoding& out) const {
  for (const unsigned char byte : text) {
    if (!out.allows(byte_tokens_[byte])) return false;
  }
  for (const unsigned char byte : text) out.ids.push_back(byte_tokens_[byte]);
  return true;
}

std::unique_ptr<WordModel> read_word_model(Json model) {
  if (model.is_null())
    fail(ErrorCode::kInvalidModel, "tokenizer.json has no \"model\"; is it another JSON file?");
  // Older files give no type.
  const std::string_view type =
      model["type"].string_or(!model["merges"].is_null()                     ? "BPE"
                              : model["vocab"].is_array()                    ? "Unigram"
                              : !model["max_input_chars_per_word"].is_null() ? "WordPiece"
                                                                             : "WordLevel");
  if (type == "BPE") return read_bpe(model);
  if (type == "Unigram") return read_unigram(model);
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "WordLevel") return read_word_level(model);
  refuse_name("model", type);
}

}  // namespace npurt::text
