#include "tasks/text/chains/pre_tokenizer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "tasks/text/byte_level.h"
#include "tasks/text/chains/steps.h"
#include "tasks/text/unicode/pattern.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// What becomes of a match.
enum class Delimiter { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Delimiter read_delimiter(Json name) {
  return static_cast<Delimiter>(
      read_choice(name, {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}));
}

// Whether a word goes on from one stretch into the next, where each either is a match or lies between two.
bool goes_on(Delimiter delimiter, bool first_matches, bool second_matches) {
  switch (delimiter) {
    case Delimiter::kMergedWithPrevious:
      return !first_matches && second_matches;
    case Delimiter::kMergedWithNext:
      return first_matches && !second_matches;
    case Delimiter::kContiguous:
      return first_matches == second_matches;
    default:
      return false;
  }
}

auto split_at(Pattern pattern, Delimiter delimiter, bool invert = false) {
  return [pattern = std::move(pattern), delimiter, invert](Piece piece, PreTokenizer::Sink sink) {
    size_t begin = 0, end = 0;  // The word so far.
    bool last_matches = false;
    const auto give = [&] {
      sink({piece.text.substr(begin, end - begin), std::clamp(piece.from_start, begin, end) - begin});
      begin = end;
    };
    const auto stretch = [&](size_t to, bool matches) {
      if (!goes_on(delimiter, last_matches, matches)) give();
      end = to;
      if (delimiter == Delimiter::kRemoved && matches) begin = end;
      last_matches = matches;
    };
    pattern.find_all(piece.text, [&](size_t from, size_t to) {
      if (from > end) stretch(from, invert);
      stretch(to, !invert);
    });
    if (end < piece.text.size()) stretch(piece.text.size(), invert);
    give();
  };
}

// Gives the piece as `append(text, out)` rewrites it, after the prefix.
template <typename Append>
void give_rewritten(Piece piece, std::string_view prefix, const Append& append, PreTokenizer::Sink sink) {
  std::string out(prefix);
  append(piece.text.substr(0, piece.from_start), out);
  const size_t from_start = piece.from_start > 0 ? out.size() : 0;
  append(piece.text.substr(piece.from_start), out);
  sink({out, from_start});
}

void add_prefix_space(Piece piece, PreTokenizer::Sink sink) {
  const auto copy = [](std::string_view text, std::string& out) { out += text; };
  give_rewritten(piece, piece.text[0] == ' ' ? "" : " ", copy, sink);
}

auto replace_spaces(Metaspace settings) {
  return [settings = std::move(settings)](Piece piece, PreTokenizer::Sink sink) {
    const std::string_view mark = settings.replacement;
    const bool wants_prefix = settings.prepend == Metaspace::Prepend::kAlways ||
                              (settings.prepend == Metaspace::Prepend::kFirst && piece.from_start > 0);
    const bool has_prefix = piece.text[0] == ' ' || piece.text.starts_with(mark);
    const auto replace = [&](std::string_view text, std::string& out) {
      for (const char byte : text) byte == ' ' ? out += mark : out += byte;
    };
    give_rewritten(piece, wants_prefix && !has_prefix ? mark : "", replace, sink);
  };
}

}  // namespace

PreTokenizer::PreTokenizer(Json chain) {
  for (Json step : read_steps(chain, "pretokenizers")) add(step);
}

void PreTokenizer::add(Json step) {
  const std::string_view type = step["type"].string();
  if (type == "Split") {
    step.allow_only({"type", "pattern", "behavior", "invert"});
    steps_.push_back(split_at(Pattern::read(step["pattern"]), read_delimiter(step["behavior"]),
                              step["invert"].boolean_or(false)));
  } else if (type == "ByteLevel") {
    step.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    // Each can double the text.
    if (std::exchange(spells_bytes_, true)) refuse_name("second pre-tokenizer", type);
    if (step["add_prefix_space"].boolean()) steps_.push_back(add_prefix_space);
    if (step["use_regex"].boolean_or(true)) {
      const auto gpt2 =
          Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
      steps_.push_back(split_at(gpt2, Delimiter::kIsolated));
    }
    steps_.push_back([](Piece piece, Sink sink) { give_rewritten(piece, "", append_byte_characters, sink); });
  } else if (type == "Metaspace") {
    const Metaspace settings(step);
    steps_.push_back(replace_spaces(settings));
    if (settings.split)
      steps_.push_back(split_at(Pattern::literal(settings.replacement), Delimiter::kMergedWithNext));
  } else if (type == "BertPreTokenizer" || type == "WhitespaceSplit") {
    step.allow_only({"type"});
    steps_.push_back(split_at(Pattern::characters(is_space), Delimiter::kRemoved));
    if (type == "BertPreTokenizer")
      steps_.push_back(split_at(Pattern::characters(is_punctuation), Delimiter::kIsolated));
  } else if (type == "Whitespace") {
    step.allow_only({"type"});
    steps_.push_back(
        split_at(Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Delimiter::kRemoved, true));
  } else if (type == "Punctuation") {
    step.allow_only({"type", "behavior"});
    const Delimiter delimiter =
        step["behavior"].is_null() ? Delimiter::kIsolated : read_delimiter(step["behavior"]);
    steps_.push_back(split_at(Pattern::characters(is_punctuation), delimiter));
  } else if (type == "Digits") {
    step.allow_only({"type", "individual_digits"});
    const bool individual = step["individual_digits"].boolean();
    steps_.push_back(
        split_at(Pattern::characters(is_number), individual ? Delimiter::kIsolated : Delimiter::kContiguous));
  } else if (type == "CharDelimiterSplit") {
    step.allow_only({"type", "delimiter"});
    steps_.push_back(split_at(Pattern::literal(read_character(step["delimiter"])), Delimiter::kRemoved));
  } else {
    refuse_name("pre-tokenizer", type);
  }
}

// It recurses once for each step, of which read_steps() allows a few dozen.
void PreTokenizer::run(size_t step, Piece piece, Sink sink) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return sink(piece);
  steps_[step](piece, [&](Piece part) { run(step + 1, part, sink); });
}

}  // namespace npurt::text
