#include "tasks/embed/embedder.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace npurt::tasks {
namespace {

// So many texts are sorted together, which bounds the memory for their tokens.
constexpr size_t kSortedTexts = 8192;
// Enough rows for the products to reuse their weights, and few enough for the activations to stay in the
// cache.
constexpr size_t kPackTokens = 512;
// Attention and the pooling pad each sentence to the pack's longest. This bounds that, in places for each
// token.
constexpr size_t kMostPlaces = 2;
constexpr size_t kHarmlessPlaces = 256;

const Assets& of_encoder(const Assets& assets) {
  assets.check_task("embed");
  if (!assets.metadata("npurt.embed.max_tokens")) {
    fail(kInvalid,
         "the model does not say how its tokens are pooled; give its Hugging Face folder, with config.json "
         "and safetensors, or a .fb file that was converted from that");
  }
  return assets;
}

size_t token_limit(const std::string& text) {
  int32_t limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  if (limit < 1) fail(ErrorCode::kInvalidModel, "the model's npurt.embed.max_tokens is no positive number");
  return limit;
}

}  // namespace

Embedder::Embedder(const npurt_model* model, const npurt_options* options)
    : Embedder(model, options, of_encoder(Assets(model, nullptr))) {}

Embedder::Embedder(const npurt_model* model, const npurt_options* options, const Assets& assets)
    : tokenizer_(assets.read("tokenizer.json"), assets.find("tokenizer_config.json").value_or("null")),
      session_(model, options),
      skips_prompt_(session_.has_input("pooling_mask")),
      lowers_case_(assets.metadata("npurt.embed.lower_case") == "true"),
      width_(session_.last_size_of_output("sentence_embedding")),
      max_tokens_(token_limit(*assets.metadata("npurt.embed.max_tokens"))) {
  const text::JsonDocument config = assets.json("config_sentence_transformers.json");
  for (const text::Json prompt : config.root()["prompts"].members())
    prompts_.emplace(prompt.key(), prompt.string_or(""));
  if (const text::Json name = config.root()["default_prompt_name"]; !name.is_null())
    default_prompt_ = named_prompt(name.string());
}

const std::string& Embedder::named_prompt(std::string_view name) const {
  const auto found = prompts_.find(name);
  if (found != prompts_.end()) return found->second;
  std::string names;
  for (const auto& prompt : prompts_) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", prompt.first);
  fail(kInvalid, "the model has no prompt named '{}'; it has {}", name, names.empty() ? "none" : names);
}

std::vector<text::TokenId> Embedder::tokenize(std::string_view text, size_t most) const {
  return tokenizer_.encode(text, {.max_length = most, .lowercase = lowers_case_});
}

size_t Embedder::embed(std::span<const std::string_view> texts, std::optional<std::string_view> prompt,
                       std::span<float> rows) {
  if (rows.size() / width_ < texts.size())
    fail(kInvalid, "{} embeddings of {} floats do not fit into {}", texts.size(), width_, rows.size());
  std::string prompted(prompt.value_or(default_prompt_));
  const size_t prompt_size = prompted.size();
  size_t unpooled = 0;
  if (skips_prompt_ && prompt_size != 0) {
    const std::vector<text::TokenId> alone = tokenize(prompted, max_tokens_);
    unpooled = alone.size() - (!alone.empty() && tokenizer_.is_special(alone.back()) ? 1 : 0);
  }

  size_t cut_short = 0;
  const auto sentence_of = [&](size_t index) {
    prompted.replace(prompt_size, std::string::npos, texts[index]);
    try {
      Sentence sentence{tokenize(prompted, max_tokens_ + 1), &rows[index * width_]};
      if (sentence.tokens.size() > max_tokens_) {
        sentence.tokens = tokenize(prompted, max_tokens_);
        ++cut_short;
      }
      if (sentence.tokens.size() <= unpooled) fail(kInvalid, "it leaves no token to pool");
      return sentence;
    } catch (const Error& error) {
      fail(error.code(), "text {} of {}: {}", index + 1, texts.size(), error.what());
    }
  };
  for (size_t first = 0; first < texts.size(); first += kSortedTexts) {
    std::vector<Sentence> sentences;
    for (size_t index = first; index < std::min(texts.size(), first + kSortedTexts); ++index)
      sentences.push_back(sentence_of(index));
    std::sort(sentences.begin(), sentences.end(),
              [](const Sentence& a, const Sentence& b) { return a.tokens.size() > b.tokens.size(); });
    for (std::span<const Sentence> left = sentences; !left.empty();) {
      size_t count = 1;
      for (size_t tokens = left[0].tokens.size(); count < left.size(); ++count) {
        tokens += left[count].tokens.size();
        const size_t places = (count + 1) * left[0].tokens.size();
        if (tokens > kPackTokens || places > kMostPlaces * tokens + kHarmlessPlaces) break;
      }
      run(left.first(count), unpooled);
      left = left.subspan(count);
    }
  }
  return cut_short;
}

void Embedder::run(std::span<const Sentence> pack, size_t unpooled) {
  const size_t length = pack[0].tokens.size();
  std::vector<int64_t> ids(pack.size() * length);
  std::vector<int64_t> is_token(ids.size());
  std::vector<int64_t> is_pooled(ids.size());
  for (size_t item = 0; item < pack.size(); ++item) {
    const std::vector<text::TokenId>& tokens = pack[item].tokens;
    std::ranges::copy(tokens, &ids[item * length]);
    std::fill_n(&is_token[item * length], tokens.size(), 1);
    std::fill_n(&is_pooled[item * length + unpooled], tokens.size() - unpooled, 1);
  }
  const std::vector<int64_t> sizes{std::ssize(pack), static_cast<int64_t>(length)};
  session_.set_input("input_ids", sizes, ids);
  session_.set_input("attention_mask", sizes, is_token);
  if (skips_prompt_) session_.set_input("pooling_mask", sizes, is_pooled);
  session_.run();
  const std::span<const float> result = session_.floats("sentence_embedding", pack.size() * width_);
  for (size_t item = 0; item < pack.size(); ++item)
    std::copy_n(&result[item * width_], width_, pack[item].row);
}

}  // namespace npurt::tasks
