#include "importers/hub/gguf/vocabulary.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "graph/built_ops.h"

namespace npurt::hub {
namespace {

// The values of tokenizer.ggml.token_type.
constexpr int kNormalToken = 1;
constexpr int kUnknownToken = 2;
constexpr int kControlToken = 3;
constexpr int kUserToken = 4;
constexpr int kUnusedToken = 5;

// A piece has a merge for each place where it can be cut, so their text grows with the square of its length.
constexpr size_t kMaxPieceBytes = 256;

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// What tokenizer.ggml.pre stands for: the settings of the tokenizers that llama.cpp's converter gives that
// name.
struct PreTokenizer {
  std::string_view names;
  std::string_view patterns[4];  // Each splits the pieces of the one before.
  bool ignores_merges = false;   // A piece that is a token is not built from merges.
  bool adds_bos = false;         // Unless the file says.
  bool composes = false;         // To NFC.
};

constexpr PreTokenizer kPreTokenizers[] = {
    {.names = "default",
     .patterns = {R"([\p{P}\$\+<=>\^~\|]+)", kGpt2Pattern, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
    {.names = "gpt-2 phi-2", .patterns = {kGpt2Pattern}},
    {.names = "smollm starcoder refact codeshell minerva-7b", .patterns = {R"(\p{N})", kGpt2Pattern}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 pixtral",
     .patterns = {kLlama3Pattern},
     .ignores_merges = true,
     .adds_bos = true},
    {.names = "dbrx smaug-bpe", .patterns = {kLlama3Pattern}},
    {.names = "qwen2 deepseek-r1-qwen megrez", .patterns = {kQwen2Pattern}, .composes = true},
    {.names = "tekken", .patterns = {kTekkenPattern}, .ignores_merges = true, .adds_bos = true},
    {.names = "gpt-4o", .patterns = {kGpt4oPattern}},
};

// Chat models end a turn with one of these, and files often name only the end of a document.
constexpr std::string_view kTurnEnds =
    "<|eot_id|> <|eom_id|> <|im_end|> <|end|> <end_of_turn> <|endoftext|> <|end_of_text|>";

void append_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

class VocabularyWriter {
 public:
  VocabularyWriter(const GgufFile& file, const Config& settings)
      : file_(file), settings_(settings), tokens_(file.texts("tokenizer.ggml.tokens")) {
    if (tokens_.empty()) fail(ErrorCode::kInvalidModel, "it lacks tokenizer.ggml.tokens");
    types_ = for_each_token("tokenizer.ggml.token_type", kNormalToken);
    // Of two tokens with one text, the later is the one that texts become.
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (types_[id] != kUnusedToken && !tokens_[id].empty()) ids_[tokens_[id]] = id;
    }
  }

  std::map<std::string, std::string> write() {
    const std::string model = settings_.text("tokenizer.ggml.model");
    if (model != "llama" && model != "gpt2")
      settings_.refuse("tokenizer.ggml.model", "npurt has llama and gpt2");
    is_sentencepiece_ = model == "llama";
    if (settings_.flag("tokenizer.ggml.remove_extra_whitespaces", false))
      settings_.refuse("tokenizer.ggml.remove_extra_whitespaces");
    mend_marker_types();
    const std::string parts = is_sentencepiece_ ? sentencepiece_parts() : byte_level_parts();
    std::map<std::string, std::string> files;
    files["tokenizer.json"] = fmt::format(
        R"({{"version":"1.0","truncation":null,"padding":null,"added_tokens":[{}],"post_processor":{},{}}})",
        added_tokens(), post_processor(), parts);
    Json names{.kind = Json::Kind::kObject};
    for (const auto& [theirs, own] : {std::pair{"bos_token", "bos"},
                                      {"eos_token", "eos"},
                                      {"unk_token", "unknown"},
                                      {"pad_token", "padding"}}) {
      if (const std::optional<size_t> id = special(own)) names.set(theirs, Json::of_text(tokens_[*id]));
    }
    files["tokenizer_config.json"] = json_text(names);
    files["generation_config.json"] = json_text(generation_config());
    if (settings_.has("tokenizer.chat_template"))
      files["chat_template.jinja"] = settings_.text("tokenizer.chat_template");
    return files;
  }

 private:
  std::vector<double> for_each_token(const std::string& key, double fallback) const {
    std::vector<double> numbers = file_.numbers(key);
    if (numbers.empty()) numbers.assign(tokens_.size(), fallback);
    if (numbers.size() != tokens_.size() ||
        std::ranges::any_of(numbers, [](double x) { return std::isnan(x); }))
      fail(ErrorCode::kInvalidModel, "{} must have a number for each of the {} tokens", key, tokens_.size());
    return numbers;
  }

  bool is_listed(size_t id) const {
    const auto found = ids_.find(tokens_[id]);
    return found != ids_.end() && found->second == id;
  }

  // As in llama.cpp, one beyond the vocabulary is none: converters write -1 so.
  std::optional<size_t> special(std::string_view role) const {
    int64_t fallback = -1;
    if (is_sentencepiece_) fallback = role == "unknown" ? 0 : (role == "bos" ? 1 : (role == "eos" ? 2 : -1));
    const int64_t id = settings_.integer(fmt::format("tokenizer.ggml.{}_token_id", role), fallback);
    return id >= 0 && id < std::ssize(tokens_) && is_listed(id) ? std::optional<size_t>(id) : std::nullopt;
  }

  // Some converters call a turn's markers normal, and no text would then become one.
  void mend_marker_types() {
    const std::set<std::optional<size_t>> named{special("bos"), special("eos"), special("eot"),
                                                special("eom")};
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string_view token = tokens_[id];
      if (types_[id] != kNormalToken || !token.starts_with('<') || !token.ends_with('>')) continue;
      if (named.contains(id) || has_word("<start_of_turn> <end_of_turn>", token) ||
          (token.size() > 4 && token.starts_with("<|") && token.ends_with("|>")))
        types_[id] = kControlToken;
    }
  }

  std::string model_with(const std::string& merges, std::string_view options) const {
    std::string vocabulary;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (is_listed(id)) append_item(vocabulary, fmt::format("{}:{}", json_string(tokens_[id]), id));
    }
    return fmt::format(R"("model":{{"type":"BPE",{},"vocab":{{{}}},"merges":[{}]}})", options, vocabulary,
                       merges);
  }

  std::string added_tokens() const {
    // Phi-3's markers take the white space after them, which the file does not tell.
    const bool is_phi3 = is_sentencepiece_ && settings_.text("general.architecture") == "phi3";
    std::string list;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const bool is_special = types_[id] == kControlToken || types_[id] == kUnknownToken;
      if (!is_listed(id) || (!is_special && types_[id] != kUserToken)) continue;
      append_item(list,
                  fmt::format(R"({{"id":{},"content":{},"single_word":false,"lstrip":false,"rstrip":{},)"
                              R"("normalized":false,"special":{}}})",
                              id, json_string(tokens_[id]),
                              is_phi3 && !has_word("<unk> <s> <|endoftext|>", tokens_[id]), is_special));
    }
    return list;
  }

  std::string post_processor() const {
    std::string sequence;
    std::string definitions;
    const auto add_marker = [&](std::string_view role, bool fallback) {
      const std::string key = fmt::format("tokenizer.ggml.add_{}_token", role);
      if (!settings_.flag(key, fallback)) return;
      const std::optional<size_t> id = special(role);
      if (!id)
        fail(ErrorCode::kInvalidModel,
             "its tokenizer adds a token, but tokenizer.ggml.{}_token_id names none", role);
      append_item(sequence, fmt::format(R"({{"SpecialToken":{{"id":"{}","type_id":0}}}})", role));
      append_item(definitions, fmt::format(R"("{0}":{{"id":"{0}","ids":[{1}],"tokens":[{2}]}})", role, *id,
                                           json_string(tokens_[*id])));
    };
    add_marker("bos", adds_bos_);
    append_item(sequence, R"({"Sequence":{"id":"A","type_id":0}})");
    add_marker("eos", false);
    if (definitions.empty()) return "null";
    return fmt::format(R"({{"type":"TemplateProcessing","single":[{0}],)"
                       R"("pair":[{0},{{"Sequence":{{"id":"B","type_id":1}}}}],"special_tokens":{{{1}}}}})",
                       sequence, definitions);
  }

  // SentencePiece joins the two neighbours that make the piece with the highest score. So each way of cutting
  // a piece in two is a merge, ranked by that piece's score.
  std::string sentencepiece_merges() const {
    const std::vector<double> scores = for_each_token("tokenizer.ggml.scores", 0);
    std::multimap<double, std::string_view> pieces;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (types_[id] != kNormalToken || !is_listed(id)) continue;
      if (tokens_[id].size() > kMaxPieceBytes)
        fail(ErrorCode::kUnsupported, "the token {} is longer than {} bytes", id, kMaxPieceBytes);
      pieces.emplace(-scores[id], tokens_[id]);
    }
    std::string merges;
    for (const auto& [rank, piece] : pieces) {
      for (size_t cut = piece.size() - 1; cut > 0; --cut) {
        if (ids_.contains(piece.substr(0, cut)) && ids_.contains(piece.substr(cut)))
          append_item(merges, fmt::format("[{},{}]", json_string(piece.substr(0, cut)),
                                          json_string(piece.substr(cut))));
      }
    }
    return merges;
  }

  std::string sentencepiece_parts() {
    adds_bos_ = true;
    const bool has_prefix = settings_.flag("tokenizer.ggml.add_space_prefix", true);
    const std::optional<size_t> unknown = special("unknown");
    const std::string options = fmt::format(R"("byte_fallback":true,"fuse_unk":true,"unk_token":{})",
                                            unknown ? json_string(tokens_[*unknown]) : "null");
    return fmt::format(
        R"("normalizer":{{"type":"Sequence","normalizers":[{}{{"type":"Replace","pattern":{{"String":" "}},)"
        R"("content":"\u2581"}}]}},"pre_tokenizer":null,"decoder":{{"type":"Sequence","decoders":[)"
        R"({{"type":"Replace","pattern":{{"String":"\u2581"}},"content":" "}},{{"type":"ByteFallback"}},)"
        R"({{"type":"Fuse"}}{}]}},{})",
        has_prefix ? R"({"type":"Prepend","prepend":"\u2581"},)" : "",
        has_prefix ? R"(,{"type":"Strip","content":" ","start":1,"stop":0})" : "",
        model_with(sentencepiece_merges(), options));
  }

  const PreTokenizer& pre_tokenizer() const {
    if (!settings_.has("tokenizer.ggml.pre")) {
      fail(ErrorCode::kUnsupported,
           "it lacks tokenizer.ggml.pre, which says how a text is split; convert the model to GGUF again, or "
           "give its Hugging Face folder");
    }
    const std::string name = settings_.text("tokenizer.ggml.pre");
    std::string known;
    for (const PreTokenizer& row : kPreTokenizers) {
      if (has_word(row.names, name)) return row;
      known += fmt::format(" {}", row.names);
    }
    settings_.refuse("tokenizer.ggml.pre", "npurt knows" + known);
  }

  std::string byte_level_parts() {
    const PreTokenizer& pre = pre_tokenizer();
    adds_bos_ = pre.adds_bos;
    std::string splits;
    for (const std::string_view pattern : pre.patterns) {
      if (pattern.empty()) break;
      splits +=
          fmt::format(R"({{"type":"Split","pattern":{{"Regex":{}}},"behavior":"Isolated","invert":false}},)",
                      json_string(pattern));
    }
    std::string merges;
    for (const std::string_view merge : file_.texts("tokenizer.ggml.merges"))
      append_item(merges, json_string(merge));
    constexpr std::string_view kBytes =
        R"({"type":"ByteLevel","add_prefix_space":false,"trim_offsets":false,"use_regex":false})";
    return fmt::format(
        R"("normalizer":{0},"pre_tokenizer":{{"type":"Sequence","pretokenizers":[{1}{2}]}},"decoder":{2},{3})",
        pre.composes ? R"({"type":"NFC"})" : "null", splits, kBytes,
        model_with(merges, fmt::format(R"("ignore_merges":{})", pre.ignores_merges)));
  }

  Json generation_config() const {
    std::set<size_t> ends;
    for (const char* role : {"eos", "eot", "eom"}) {
      if (const std::optional<size_t> id = special(role)) ends.insert(*id);
    }
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (types_[id] != kNormalToken && is_listed(id) && has_word(kTurnEnds, tokens_[id])) ends.insert(id);
    }
    Json list{.kind = Json::Kind::kList};
    for (const size_t id : ends) list.append(Json::of_integer(static_cast<int64_t>(id)));
    Json config;
    config.set("eos_token_id", std::move(list));
    if (const std::optional<size_t> id = special("bos"))
      config.set("bos_token_id", Json::of_integer(static_cast<int64_t>(*id)));
    for (const auto& [theirs, own] : {std::pair{"temperature", "temp"},
                                      {"top_k", "top_k"},
                                      {"top_p", "top_p"},
                                      {"min_p", "min_p"},
                                      {"repetition_penalty", "penalty_repeat"}}) {
      const Json* given = settings_.json().find(fmt::format("general.sampling.{}", own));
      if (given != nullptr && given->is_number()) config.set(theirs, *given);
    }
    if (config.find("top_k") || config.find("top_p") || config.find("min_p") || config.find("temperature"))
      config.set("do_sample", Json::of_bool(settings_.number("general.sampling.temp", 1) > 0));
    // The generator refuses these, and the model still runs without one.
    for (const char* name : {"mirostat", "xtc_probability"}) {
      if (const Json* given = settings_.json().find(fmt::format("general.sampling.{}", name)))
        config.set(name, *given);
    }
    return config;
  }

  const GgufFile& file_;
  const Config& settings_;
  std::vector<std::string_view> tokens_;
  std::vector<double> types_;
  std::unordered_map<std::string_view, size_t> ids_;
  bool is_sentencepiece_ = false;
  bool adds_bos_ = false;
};

}  // namespace

std::map<std::string, std::string> tokenizer_files(const GgufFile& file, const Config& settings) {
  const std::string model = settings.text("tokenizer.ggml.model", "none");
  if (model == "none" || model == "no_vocab") return {};
  return VocabularyWriter(file, settings).write();
}

}  // namespace npurt::hub
