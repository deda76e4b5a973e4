// The chain that turns tokens back into text. It takes one token at a time, so it serves streams and whole
// lists alike.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/json.h"
#include "tasks/text/unicode/pattern.h"

namespace npurt::text {

struct DecoderStep {
  enum class Kind {
    kJoin,
    kByteLevel,
    kByteFallback,
    kFuse,
    kReplace,
    kStrip,
    kMetaspace,
    kWordPiece,
    kEndOfWord
  };
  Kind kind;
  // An earlier step has joined the tokens, so this one sees the parts of a single token.
  bool fused = false;
  std::string text;            // What it puts in, strips or looks for.
  bool flag = false;           // Metaspace: the first token had a space put before it. WordPiece: clean up.
  size_t start = 0, stop = 0;  // Strip: how many at most.
  std::optional<Pattern> pattern;  // Replace.
};

std::vector<DecoderStep> read_decoder(Json chain);

// One text being decoded. Each call appends whole characters.
class Decoding {
 public:
  explicit Decoding(const std::vector<DecoderStep>& steps) : steps_(steps), states_(steps.size()) {}

  void push(std::string_view token, std::string& out);
  // Gives up what waits for the next token, as if that started a new character.
  void flush(std::string& out) { drain(false, out); }
  void finish(std::string& out) { drain(true, out); }

 private:
  struct State {
    std::string held;
    size_t tokens = 0;    // How many it has been given.
    size_t stripped = 0;  // From the start of the current token.
    size_t replaced_bytes = 0;
  };

  void feed(size_t step, std::string_view token, std::string& out);
  void apply(size_t step, std::string_view token, std::string& out);
  void release(size_t step, bool at_end, std::string& out);
  void drain(bool at_end, std::string& out);

  const std::vector<DecoderStep>& steps_;
  std::vector<State> states_;
  size_t bytes_given_ = 0;
};

}  // namespace npurt::text
