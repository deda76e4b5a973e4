// The tokenizer, generator and chat behind their namesakes in Python, which lets one thread at a time use a
// chat.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "apps/tasks/task_model.h"
#include "npurt_tasks.hpp"
#include "python/native/bindings.h"
#include "tasks/generate/decoder_loading.h"

namespace npurt::python {
namespace {

using Released = nb::call_guard<WithoutGil>;

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <typename Work>
auto done_without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

npu::Generator load_generator(const nb::bytes& path, const std::string& weights,
                              const npu::Options& options) {
  const std::string name = string_of(path);
  const WithoutGil released;
  const auto load = [&](const std::string& file, const npurt_options* tied) {
    return load_task_model(file, weights, tied);
  };
  const tasks::LoadedDecoder decoder = tasks::load_decoder(name, options.get(), load);
  return npu::Generator(decoder.model.get(), decoder.folder.c_str());
}

// The new text, and whether the reply has ended.
nb::tuple next_piece(npu::Chat& chat) {
  const npurt_reply reply = done_without_gil([&] { return chat.next(); });
  return nb::make_tuple(text_of({reply.text + reply.text_size - reply.new_text_size, reply.new_text_size}),
                        reply.finish != NPURT_FINISH_NONE);
}

nb::tuple describe_reply(const npu::Chat& chat) {
  const npurt_reply reply = chat.reply();
  return nb::make_tuple(text_of({reply.text, reply.text_size}), npu::finish_name(reply.finish),
                        std::vector(reply.tokens, reply.tokens + reply.token_count),
                        std::vector(reply.prompt_tokens, reply.prompt_tokens + reply.prompt_token_count),
                        reply.reused_token_count, reply.batched_token_count, reply.prompt_seconds,
                        reply.decode_seconds);
}

nb::list messages_of(const npu::Chat& chat) {
  nb::list messages;
  for (size_t index = 0; index < chat.message_count(); ++index) {
    const npu::Message message = chat.message(index);
    messages.append(nb::make_tuple(message.role, message.text));
  }
  return messages;
}

}  // namespace

void bind_generate(nb::module_& module) {
  nb::class_<npu::Tokenizer>(module, "Tokenizer")
      .def("encode", &npu::Tokenizer::encode, Released())
      .def("decode", &npu::Tokenizer::decode, Released());
  module.def("load_tokenizer", [](const nb::bytes& path) {
    return done_without_gil([name = string_of(path)] { return npu::Tokenizer(name); });
  });
  nb::class_<npu::Generator>(module, "Generator")
      .def("tokenizer", &npu::Generator::tokenizer)
      .def("context_length", &npu::Generator::context_length);
  module.def("load_generator", load_generator);
  nb::class_<npu::Sampling>(module, "Sampling")
      .def(nb::init<int64_t, double, int64_t, double, double, double, uint64_t, bool, bool,
                    std::vector<std::string>, std::vector<int32_t>>());
  nb::class_<npu::Chat>(module, "Chat")
      .def(nb::init<const npu::Generator&>())
      .def("add_message", &npu::Chat::add_message)
      .def("set_variables", &npu::Chat::set_variables)
      .def("messages", messages_of)
      .def("remove_messages", &npu::Chat::remove_messages)
      .def("send", &npu::Chat::send, Released())
      .def("start", &npu::Chat::start, Released())
      .def("start_text", &npu::Chat::start_text, Released())
      .def("start_tokens", &npu::Chat::start_tokens, Released())
      .def("next", next_piece)
      .def("reply", describe_reply)
      .def("cancel", &npu::Chat::cancel);
}

}  // namespace npurt::python
