// The C API's functions on tokenizers.
#include <algorithm>
#include <filesystem>

#include "base/os/mapped_file.h"
#include "npurt.hpp"
#include "tasks/assets/assets.h"
#include "tasks/c_api/boundary.h"
#include "tasks/c_api/tokenizer_handle.h"

namespace npurt::tasks {
namespace {

// A .fb file starts with an offset, so a brace alone would not do.
bool starts_as_json(const std::string& path) {
  const MappedFile file(path);
  std::string_view head(reinterpret_cast<const char*>(file.bytes().data()),
                        std::min<size_t>(file.bytes().size(), 64));
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  const size_t first = head.find_first_not_of(" \t\r\n");
  return first != head.npos && head[first] == '{' && head.find('\0') == head.npos;
}

std::string tokenizer_json_at(const std::string& path) {
  std::error_code problem;
  if (std::filesystem::is_directory(path, problem))
    return read_text_file(std::filesystem::path(path) / "tokenizer.json");
  if (path.ends_with(".json") || starts_as_json(path)) return read_text_file(path);
  const npu::Model model(path, npu::Options().set("verify", "false"));
  return Assets(model.get(), folder_beside(path).c_str()).read("tokenizer.json");
}

npurt_tokenizer* new_tokenizer(std::string_view json) {
  return new npurt_tokenizer{std::make_shared<const text::Tokenizer>(json)};
}

void check_flags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) != 0) fail(kInvalid, "the flags {:#x} are not for this function", flags & ~known);
}

}  // namespace
}  // namespace npurt::tasks

using namespace npurt;
using namespace npurt::tasks;

npurt_status* npurt_tokenizer_load(const char* path, npurt_tokenizer** tokenizer) {
  return status_of([&] {
    non_null(tokenizer, "tokenizer");
    *tokenizer = new_tokenizer(tokenizer_json_at(non_null(path, "path")));
  });
}

npurt_status* npurt_tokenizer_create(const char* json, size_t json_size, npurt_tokenizer** tokenizer) {
  return status_of([&] {
    non_null(tokenizer, "tokenizer");
    *tokenizer = new_tokenizer(text_of(json, json_size, "json"));
  });
}

void npurt_tokenizer_free(npurt_tokenizer* tokenizer) { delete tokenizer; }

npurt_status* npurt_tokenizer_encode(const npurt_tokenizer* tokenizer, const char* text, size_t text_size,
                                     uint32_t flags, int32_t** tokens, size_t* count) {
  return status_of([&] {
    non_null(tokens, "tokens");
    non_null(count, "count");
    check_flags(flags, NPURT_ENCODE_NO_FRAME | NPURT_ENCODE_PLAIN_TEXT | NPURT_ENCODE_WHOLE);
    const text::Marks marks = (flags & NPURT_ENCODE_PLAIN_TEXT) != 0 ? text::kFromMessage : 0;
    const std::vector<text::TokenId> ids =
        non_null(tokenizer, "tokenizer")
            ->tokenizer->encode(text::MarkedText(text_of(text, text_size, "text"), marks),
                                {.add_special_tokens = (flags & NPURT_ENCODE_NO_FRAME) == 0,
                                 .truncate = (flags & NPURT_ENCODE_WHOLE) == 0});
    *tokens = static_cast<int32_t*>(copy_for_caller(ids.data(), std::span(ids).size_bytes()));
    *count = ids.size();
  });
}

npurt_status* npurt_tokenizer_decode(const npurt_tokenizer* tokenizer, const int32_t* tokens, size_t count,
                                     uint32_t flags, char** text, size_t* text_size) {
  return status_of([&] {
    non_null(text, "text");
    non_null(text_size, "text_size");
    check_flags(flags, NPURT_DECODE_SPECIAL);
    const std::string decoded =
        non_null(tokenizer, "tokenizer")->tokenizer->decode(span_of(tokens, count, "tokens"), flags == 0);
    *text = static_cast<char*>(copy_for_caller(decoded.data(), decoded.size()));
    *text_size = decoded.size();
  });
}
