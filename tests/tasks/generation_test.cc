// The sampler's vector code, and the C API's edge. tests/python/ has the chats.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/os/process.h"
#include "npurt_tasks.hpp"
#include "tasks/generate/fair_mutex.h"
#include "tasks/generate/sampler.h"

namespace npurt::tasks {
namespace {

std::vector<int> counts_of_draws(const ReplySettings& settings, const std::vector<float>& given, int draws) {
  Sampler sampler(settings, 0);
  Logits logits;
  std::vector<int> counts(given.size());
  while (draws-- > 0) {
    std::ranges::copy(given, logits.resize(given.size()).begin());
    ++counts.at(sampler.choose(logits, {}).value());
  }
  return counts;
}

TEST_CASE("the sampler sees every position of a vocabulary of any size") {
  for (const size_t size : {1, 3, 64, 65, 131}) {
    for (size_t best = 0; best < size; ++best) {
      std::vector<float> logits(size, -200);
      logits[best] = -100;
      CHECK(counts_of_draws({}, logits, 1)[best] == 1);
      CHECK(counts_of_draws({.do_sample = true, .top_k = 2}, logits, 1)[best] == 1);
      CHECK(counts_of_draws({.do_sample = true, .top_k = 0, .top_p = 0.5}, logits, 1)[best] == 1);
      logits[best] = NAN;
      CHECK_THROWS_AS(counts_of_draws({}, logits, 1), Error);
    }
  }
}

TEST_CASE("tokens that tie at a filter's edge all stay, and greedy takes the first") {
  const std::vector<float> logits = {0, 1, 2, 1, 2};
  const auto drawn = [&](const ReplySettings& settings) {
    std::string marks;
    for (const int count : counts_of_draws(settings, logits, 300)) marks += count > 0 ? 'x' : '.';
    return marks;
  };
  CHECK(drawn({}) == "..x..");
  CHECK(drawn({.do_sample = true, .top_k = 3}) == ".xxxx");
  CHECK(drawn({.do_sample = true, .top_p = 0.1}) == "..x.x");
  CHECK(drawn({.do_sample = true, .temperature = 1e300}) == "xxxxx");
}

bool is_refusal(npurt_status* status, const char* words) {
  const npu::detail::Owned<npurt_status> owned(status);
  return std::strstr(npurt_status_message(status), words) != nullptr;
}

TEST_CASE(
    "a thread that comes back to a generator within its step is refused, and does not wait for itself") {
  FairMutex mutex;
  for (int round = 0; round < 2; ++round) {
    mutex.lock();
    CHECK_THROWS_WITH(mutex.lock(), doctest::Contains("same generator"));
    mutex.unlock();
  }
}

TEST_CASE("a chat outlives its generator and its model, and refuses calls out of turn") {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("npurt_tasks_" + std::to_string(process_id()));
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "tokenizer.json")
      << R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})";
  const std::string path = "tests/apps/decoders/tiny_llama/model.onnx";
  npurt_generator* untied = nullptr;
  CHECK(is_refusal(npurt_generator_create(npu::Model(path).get(), folder.c_str(), nullptr, &untied),
                   "'state'"));
  CHECK(untied == nullptr);
  npu::Chat chat(npu::Generator(npu::Model(path, npu::Options().set("state", NPURT_DECODER_STATE)).get(),
                                folder.c_str()));
  std::filesystem::remove_all(folder);

  npurt_reply reply = NPURT_REPLY_INIT;
  npurt_sampling sampling = NPURT_SAMPLING_INIT;
  CHECK(is_refusal(npurt_chat_next(chat.get(), &reply), "start one first"));
  CHECK(is_refusal(npurt_chat_next(nullptr, &reply), "`chat` is NULL"));
  CHECK(is_refusal(npurt_chat_add_message(chat.get(), "user", "\xC3", 1), "UTF-8"));
  CHECK(is_refusal(npurt_chat_remove_messages(chat.get(), 0, SIZE_MAX), "the chat has 0"));
  CHECK(is_refusal(npurt_chat_set_variables(chat.get(), "[]", 2), "object"));
  sampling.stop_string_count = 1;
  CHECK(is_refusal(npurt_chat_start_text(chat.get(), "a", 1, &sampling), "`stop_strings` is NULL"));
  sampling.struct_size = 0;
  CHECK(is_refusal(npurt_chat_start_text(chat.get(), "a", 1, &sampling), "struct_size"));

  chat.cancel();  // There is nothing to cancel yet.
  chat.start_text("aaa");
  CHECK(chat.next().token_count == 1);
  CHECK(is_refusal(npurt_chat_start_text(chat.get(), "a", 1, nullptr), "in progress"));
  CHECK(is_refusal(npurt_chat_add_message(chat.get(), "user", nullptr, 0), "in progress"));
  chat.cancel();
  CHECK(chat.next().finish == NPURT_FINISH_CANCELLED);
  CHECK(chat.next().token_count == 1);
}

}  // namespace
}  // namespace npurt::tasks
