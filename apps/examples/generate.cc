// Continues a sequence of token ids with a language model, always taking the likeliest token.
//
//   generate MODEL COUNT TOKEN...
//
// It prints COUNT ids, one a line. generate.py turns text into ids and back.
#include <algorithm>
#include <charconv>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "npurt.hpp"

namespace {

using Ids = std::vector<int64_t>;

int64_t number(const std::string& text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0)
    throw std::runtime_error("'" + text + "' is not a count or a token id; generate.py takes text");
  return value;
}

class Generator {
 public:
  // The session keeps the KV cache, so its tensors are not among the inputs and outputs.
  explicit Generator(const std::string& path)
      : model_(path, npu::Options().set("state", "past_key_values.*=present.*")), session_(model_) {}

  // Adds `tokens` to the cache, and returns the likeliest next one.
  int64_t next(const Ids& tokens) {
    Ids positions(tokens.size());
    std::iota(positions.begin(), positions.end(), static_cast<int64_t>(mask_.size()));
    mask_.resize(mask_.size() + tokens.size(), 1);
    set_input("input_ids", tokens);
    set_input("attention_mask", mask_);
    set_input("position_ids", positions);
    session_.run();

    const npurt_tensor logits = session_.output(0);
    if (logits.dtype != NPURT_FLOAT32 || logits.rank != 3 || logits.byte_size == 0)
      throw std::runtime_error("the first output must be float32 logits [1, tokens, vocabulary]");
    const float* last = static_cast<const float*>(logits.data) + (logits.sizes[1] - 1) * logits.sizes[2];
    return std::max_element(last, last + logits.sizes[2]) - last;
  }

 private:
  // Some exports do without a mask or positions.
  void set_input(const std::string& name, const Ids& row) {
    const Ids sizes{1, static_cast<int64_t>(row.size())};
    const std::vector<npurt_port> inputs = model_.inputs();
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].name != name) continue;
      session_.set_input(index, npu::tensor(NPURT_INT64, sizes, row.data(), row.size() * sizeof(int64_t)));
    }
  }

  npu::Model model_;
  npu::Session session_;
  Ids mask_;  // A 1 for each token so far.
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate MODEL COUNT TOKEN...\n";
    return 2;
  }
  try {
    Ids tokens;
    for (int index = 3; index < argc; ++index) tokens.push_back(number(argv[index]));
    Generator generator(argv[1]);
    for (int64_t count = number(argv[2]); count > 0; --count) {
      tokens = {generator.next(tokens)};
      std::cout << tokens[0] << '\n' << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
