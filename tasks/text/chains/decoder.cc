#include "tasks/text/chains/decoder.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "tasks/text/byte_level.h"
#include "tasks/text/chains/steps.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

using StepKind = DecoderStep::Kind;

DecoderStep read_decoder_step(Json step) {
  const std::string_view type = step["type"].string();
  if (type == "ByteLevel") {
    step.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    return {StepKind::kByteLevel};
  }
  if (type == "ByteFallback" || type == "Fuse") {
    step.allow_only({"type"});
    return {type == "Fuse" ? StepKind::kFuse : StepKind::kByteFallback};
  }
  if (type == "Replace") {
    step.allow_only({"type", "pattern", "content"});
    return {.kind = StepKind::kReplace,
            .text = std::string(step["content"].string()),
            .pattern = Pattern::read(step["pattern"])};
  }
  if (type == "Strip") {
    step.allow_only({"type", "content", "start", "stop"});
    return {.kind = StepKind::kStrip,
            .text = std::string(read_character(step["content"])),
            .start = step["start"].count(),
            .stop = step["stop"].count()};
  }
  if (type == "Metaspace") {
    const Metaspace settings(step);
    return {.kind = StepKind::kMetaspace,
            .text = settings.replacement,
            .flag = settings.prepend != Metaspace::Prepend::kNever};
  }
  if (type == "WordPiece") {
    step.allow_only({"type", "prefix", "cleanup"});
    return {.kind = StepKind::kWordPiece,
            .text = std::string(step["prefix"].string()),
            .flag = step["cleanup"].boolean()};
  }
  if (type == "BPEDecoder") {
    step.allow_only({"type", "suffix"});
    if (step["suffix"].string().empty()) refuse_name("decoder's suffix", "");
    return {.kind = StepKind::kEndOfWord, .text = std::string(step["suffix"].string())};
  }
  refuse_name("decoder", type);
}

std::string replace_all(std::string_view text, std::string_view old_part, std::string_view new_part) {
  std::string out;
  for (size_t at; (at = text.find(old_part)) != text.npos; text.remove_prefix(at + old_part.size())) {
    out.append(text, 0, at).append(new_part);
  }
  return out.append(text);
}

// An added token may have characters that stand for no byte, and is then taken as it is.
void append_spelled_bytes(std::string_view token, std::string& bytes) {
  const size_t size = bytes.size();
  for (size_t at = 0; at < token.size();) {
    const char32_t c = next_char(token, at);
    if (c >= kByteCharactersEnd || kByteOfCharacter[c] < 0) return void(bytes.erase(size).append(token));
    bytes += static_cast<char>(kByteOfCharacter[c]);
  }
}

// Removes and returns all but the start of a character at the end, with U+FFFD for what is not UTF-8.
std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Start start = scan_utf8(rest);
    if (start.kind == Utf8Start::kIncomplete) break;
    text += start.kind == Utf8Start::kCharacter ? rest.substr(0, start.size) : kReplacementCharacter;
    rest.remove_prefix(start.size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

// <0x41>
std::optional<char> byte_of_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

std::string join_word_piece(const DecoderStep& step, std::string_view token, bool first) {
  const bool continues = !first && token.starts_with(step.text);
  std::string text(first || continues ? "" : " ");
  text += token.substr(continues ? step.text.size() : 0);
  if (!step.flag) return text;
  static constexpr std::pair<std::string_view, std::string_view> kCleanUps[] = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [before, after] : kCleanUps) {
    if (text.find(before) != text.npos) text = replace_all(text, before, after);
  }
  return text;
}

// Whether a step that is given parts of one token must see all of it first.
bool waits_for_end(const DecoderStep& step) {
  return step.fused && step.kind != StepKind::kFuse && !(step.kind == StepKind::kStrip && step.stop == 0);
}

}  // namespace

std::vector<DecoderStep> read_decoder(Json chain) {
  if (chain.is_null()) return {{StepKind::kJoin}};
  std::vector<DecoderStep> steps;
  bool fused = false;
  for (Json json : read_steps(chain, "decoders")) {
    DecoderStep& step = steps.emplace_back(read_decoder_step(json));
    step.fused = fused;
    fused |= step.kind == StepKind::kFuse || step.kind == StepKind::kByteLevel;
  }
  return steps;
}

void Decoding::push(std::string_view token, std::string& out) {
  bytes_given_ += token.size() + 1;
  feed(0, token, out);
}

// With apply() and release() it recurses once for each step, of which read_steps() allows a few dozen.
void Decoding::feed(size_t step, std::string_view token, std::string& out) {
  if (step == steps_.size()) {
    out += token;
  } else if (waits_for_end(steps_[step])) {
    states_[step].held += token;
  } else {
    apply(step, token, out);
  }
}

void Decoding::apply(size_t index, std::string_view token, std::string& out) {
  const DecoderStep& step = steps_[index];
  State& state = states_[index];
  const auto give = [&](std::string_view text) { feed(index + 1, text, out); };
  const bool first = state.tokens++ == 0;
  switch (step.kind) {
    case StepKind::kJoin:
      give(first ? "" : " ");
      return give(token);
    case StepKind::kFuse:
      return give(token);
    case StepKind::kByteLevel:
      append_spelled_bytes(token, state.held);
      return give(take_characters(state.held));
    case StepKind::kByteFallback:
      // One bad byte spoils its whole run, so none can be given before the run ends.
      if (const auto byte = byte_of_token(token)) return state.held.push_back(*byte);
      release(index, false, out);
      return give(token);
    case StepKind::kReplace: {
      const size_t limit = growth_limit(bytes_given_);
      const MarkedText replaced = step.pattern->replace(MarkedText(token), step.text, limit);
      check_growth(state.replaced_bytes += replaced.size(), limit);
      return give(replaced.str());
    }
    case StepKind::kStrip:
      if (!step.fused) state.stripped = 0;
      for (; state.stripped < step.start && token.starts_with(step.text); ++state.stripped) {
        token.remove_prefix(step.text.size());
      }
      if (!token.empty()) state.stripped = step.start;
      for (size_t i = 0; i < step.stop && token.ends_with(step.text); ++i)
        token.remove_suffix(step.text.size());
      return give(token);
    case StepKind::kMetaspace:
      return give(replace_all(token, step.text, first && step.flag ? "" : " "));
    case StepKind::kWordPiece:
      return give(join_word_piece(step, token, first));
    case StepKind::kEndOfWord:
      // The last token's suffix becomes no space.
      if (!first) give(replace_all(state.held, step.text, " "));
      state.held = token;
  }
}

void Decoding::release(size_t index, bool at_end, std::string& out) {
  const DecoderStep& step = steps_[index];
  const std::string held = std::exchange(states_[index].held, {});
  if (held.empty()) return;
  if (step.kind == StepKind::kEndOfWord)
    return feed(index + 1, replace_all(held, step.text, at_end ? "" : " "), out);
  if (valid_utf8_size(held) == held.size()) return feed(index + 1, held, out);
  const size_t replacements = step.kind == StepKind::kByteFallback ? held.size() : 1;
  for (size_t i = 0; i < replacements; ++i) feed(index + 1, kReplacementCharacter, out);
}

void Decoding::drain(bool at_end, std::string& out) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (waits_for_end(steps_[step])) apply(step, std::exchange(states_[step].held, {}), out);
    release(step, at_end, out);
  }
}

}  // namespace npurt::text
