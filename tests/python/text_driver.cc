// Lets the Python tests reach all of tasks/text without a model.
//
// A request is a line with a command and the sizes of its fields, then the fields. The answer is a line with
// an error code, or 0, and a size, then the result or the error's message.
#include <iostream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "tasks/text/chat_template.h"
#include "tasks/text/tokenizer.h"

namespace {

using namespace npurt::text;

std::vector<TokenId> read_ids(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<TokenId>(stream), {}};
}

std::string write_ids(const std::vector<TokenId>& ids) {
  std::string text;
  for (const TokenId id : ids) text += std::to_string(id) + ' ';
  return text;
}

std::string answer(const std::string& command, const std::vector<std::string>& fields) {
  static std::optional<Tokenizer> tokenizer;
  static std::optional<ChatTemplate> chat;
  const auto flag = [&](size_t at) { return fields.at(at) == "True"; };
  if (command == "tokenizer") return std::to_string(tokenizer.emplace(fields.at(0)).size());
  if (command == "encode") {
    EncodeOptions options{.add_special_tokens = flag(1), .keep_end = flag(4), .lowercase = flag(5)};
    if (fields.at(3) != "None") options.max_length = std::stoul(fields[3]);
    return write_ids(tokenizer.value().encode(MarkedText(fields[0], flag(2) ? kFromMessage : 0), options));
  }
  if (command == "decode") return tokenizer.value().decode(read_ids(fields.at(0)), flag(1));
  if (command == "stream") {
    StreamDecoder stream(tokenizer.value());
    stream.skip(read_ids(fields.at(1)));
    std::string pieces;
    for (const TokenId id : read_ids(fields[0])) pieces += stream.push(id) + '\xFF';
    return pieces + stream.finish();
  }
  if (command == "template")
    return std::string(chat.emplace(fields.at(0), fields.at(1), fields.at(2)).special_token("eos_token"));
  if (command == "say") {
    const Message message{fields.at(0), fields.at(1)};
    return write_ids(chat.value().encode(tokenizer.value(), std::span(&message, 1)));
  }
  const ChatOptions options{.add_generation_prompt = flag(1), .variables_json = fields.at(2)};
  if (command == "render") return chat.value().render(fields[0], options);
  return write_ids(chat.value().encode(tokenizer.value(), fields[0], options));
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream header(line);
    std::string command, result;
    std::vector<std::string> fields;
    header >> command;
    for (size_t size; header >> size;) std::cin.read(fields.emplace_back(size, '\0').data(), size);
    int code = 0;
    try {
      result = answer(command, fields);
    } catch (const npurt::Error& error) {
      code = static_cast<int>(error.code());
      result = error.what();
    }
    std::cout << code << ' ' << result.size() << '\n' << result << std::flush;
  }
}
