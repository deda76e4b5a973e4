// The C API's functions on generators and chats.
#include "tasks/c_api/boundary.h"
#include "tasks/c_api/tokenizer_handle.h"
#include "tasks/generate/chat.h"
#include "tasks/generate/decoder_loading.h"

struct npurt_generator {
  std::shared_ptr<npurt::tasks::Generator> generator;
};

struct npurt_chat : npurt::tasks::Chat {
  using Chat::Chat;
};

namespace npurt::tasks {
namespace {

npurt_generator* new_generator(const npurt_model* model, const char* folder, const npurt_options* options) {
  const Assets assets(model, folder);
  assets.check_task("generate");
  return new npurt_generator{std::make_shared<Generator>(model, assets, options)};
}

npurt_sampling read_sampling(const npurt_sampling* sampling) {
  if (sampling == nullptr) return NPURT_SAMPLING_INIT;
  check_struct(sampling, sizeof *sampling, "sampling");
  return *sampling;
}

}  // namespace
}  // namespace npurt::tasks

using namespace npurt;
using namespace npurt::tasks;

npurt_status* npurt_generator_load(const char* path, const npurt_options* options,
                                   npurt_generator** generator) {
  return status_of([&] {
    non_null(generator, "generator");
    const auto load = [](const std::string& file, const npurt_options* tied) {
      npurt_model* model = nullptr;
      npu::check(npurt_model_load(file.c_str(), tied, &model));
      return OwnedModel(model);
    };
    const LoadedDecoder decoder = load_decoder(non_null(path, "path"), options, load);
    *generator = new_generator(decoder.model.get(), decoder.folder.c_str(), nullptr);
  });
}

npurt_status* npurt_generator_create(const npurt_model* model, const char* folder,
                                     const npurt_options* options, npurt_generator** generator) {
  return status_of([&] {
    non_null(generator, "generator");
    *generator = new_generator(non_null(model, "model"), folder, options);
  });
}

void npurt_generator_free(npurt_generator* generator) { delete generator; }

npurt_status* npurt_generator_get_tokenizer(const npurt_generator* generator, npurt_tokenizer** tokenizer) {
  return status_of([&] {
    non_null(tokenizer, "tokenizer");
    *tokenizer = new npurt_tokenizer{non_null(generator, "generator")->generator->tokenizer};
  });
}

npurt_status* npurt_generator_get_context_length(const npurt_generator* generator, int64_t* length) {
  return status_of([&] {
    *non_null(length, "length") = non_null(generator, "generator")->generator->config.context_length;
  });
}

npurt_status* npurt_chat_create(npurt_generator* generator, npurt_chat** chat) {
  return status_of([&] {
    non_null(chat, "chat");
    *chat = new npurt_chat(non_null(generator, "generator")->generator);
  });
}

void npurt_chat_free(npurt_chat* chat) { delete chat; }

npurt_status* npurt_chat_add_message(npurt_chat* chat, const char* role, const char* text, size_t text_size) {
  return status_of(
      [&] { non_null(chat, "chat")->add_message(non_null(role, "role"), text_of(text, text_size, "text")); });
}

npurt_status* npurt_chat_set_variables(npurt_chat* chat, const char* json, size_t json_size) {
  return status_of([&] { non_null(chat, "chat")->set_variables(text_of(json, json_size, "json")); });
}

npurt_status* npurt_chat_message_count(const npurt_chat* chat, size_t* count) {
  return status_of([&] { *non_null(count, "count") = non_null(chat, "chat")->messages().size(); });
}

npurt_status* npurt_chat_message(const npurt_chat* chat, size_t index, npurt_message* message) {
  return status_of([&] {
    const std::vector<text::Message>& all = non_null(chat, "chat")->messages();
    if (index >= all.size()) fail(kInvalid, "there is no message {}: the chat has {}", index, all.size());
    const auto& [role, content] = all[index];
    write_struct(message, {.role = role.c_str(), .text = content.c_str(), .text_size = content.size()},
                 "message");
  });
}

npurt_status* npurt_chat_remove_messages(npurt_chat* chat, size_t first, size_t count) {
  return status_of([&] { non_null(chat, "chat")->remove_messages(first, count); });
}

npurt_status* npurt_chat_start(npurt_chat* chat, const npurt_sampling* sampling) {
  return status_of([&] { non_null(chat, "chat")->answer(read_sampling(sampling)); });
}

npurt_status* npurt_chat_start_text(npurt_chat* chat, const char* text, size_t text_size,
                                    const npurt_sampling* sampling) {
  return status_of([&] {
    non_null(chat, "chat")->continue_text(text_of(text, text_size, "text"), read_sampling(sampling));
  });
}

npurt_status* npurt_chat_start_tokens(npurt_chat* chat, const int32_t* tokens, size_t count,
                                      const npurt_sampling* sampling) {
  return status_of([&] {
    const std::span<const int32_t> prompt = span_of(tokens, count, "tokens");
    non_null(chat, "chat")->continue_tokens({prompt.begin(), prompt.end()}, read_sampling(sampling));
  });
}

npurt_status* npurt_chat_next(npurt_chat* chat, npurt_reply* reply) {
  return status_of([&] {
    // First, so that no text is lost to a bad struct.
    check_struct_size(non_null(reply, "reply")->struct_size, sizeof *reply, "reply");
    non_null(chat, "chat")->next();
    write_struct(reply, chat->describe(), "reply");
  });
}

npurt_status* npurt_chat_get_reply(const npurt_chat* chat, npurt_reply* reply) {
  return status_of([&] { write_struct(reply, non_null(chat, "chat")->describe(), "reply"); });
}

void npurt_chat_cancel(npurt_chat* chat) {
  if (chat != nullptr) chat->cancel();
}
