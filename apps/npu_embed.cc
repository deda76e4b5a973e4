// npu-embed: gives each line of a text file its embedding.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "apps/commands.h"
#include "apps/common/output_path.h"
#include "apps/common/printable.h"
#include "apps/npy.h"
#include "apps/tasks/model_flags.h"
#include "apps/tasks/text_input.h"
#include "base/os/atomic_file.h"
#include "importers/text_file.h"
#include "npurt_tasks.hpp"

namespace npurt {
namespace {

struct EmbedFlags {
  ModelFlags model;
  std::string input;
  std::string output;
  std::vector<std::string> prompt;  // A list, since an empty prompt differs from none.
  std::string prompt_name;
};

bool embed_lines(const EmbedFlags& flags) {
  if (flags.prompt.size() > 1) refuse_usage("give --prompt once");
  check_output(flags.output, flags.input);
  check_spares(flags.output, flags.model.path);
  std::ignore = AtomicFile(flags.output);  // Finds a missing folder before the work is done.
  const std::string text = read_text(flags.input);
  std::vector<const char*> lines;
  std::vector<size_t> sizes;
  for (const std::string_view line : trimmed_lines(text)) {
    lines.push_back(line.data());
    sizes.push_back(line.size());
  }

  npu::Embedder embedder(flags.model.load().get());
  const char* prompt = flags.prompt.empty() ? nullptr : flags.prompt[0].c_str();
  if (!flags.prompt_name.empty()) prompt = embedder.find_prompt(flags.prompt_name);
  const Tensor rows =
      Tensor::allocate(DType::kF32, {std::ssize(lines), static_cast<int64_t>(embedder.width())});
  size_t cut_short = 0;
  npu::check(npurt_embedder_embed(embedder.get(), lines.data(), sizes.data(), lines.size(), prompt,
                                  rows.as<float>(), rows.count(), &cut_short));
  write_npy(flags.output, rows);

  fmt::print(stderr, "wrote {}: float32 {}\n", printable(flags.output), shape_text(rows.shape));
  if (const auto empty = std::ranges::count(sizes, 0); empty != 0)
    fmt::print(stderr, "empty lines, which have rows too: {}\n", empty);
  if (cut_short != 0)
    fmt::print(stderr, "lines cut to the model's {} tokens: {}\n", embedder.max_tokens(), cut_short);
  return true;
}

}  // namespace

int npu_embed(int argc, char** argv) {
  EmbedFlags flags;
  CommandLine command("npu-embed",
                      "Gives each line of a text file its embedding, as sentence-transformers does.",
                      "  npu-embed all-MiniLM-L6-v2 -i sentences.txt -o embeddings.npy\n"
                      "  npu-embed e5-small-v2 -i questions.txt -o questions.npy --prompt 'query: '\n");
  flags.model.add_to(command);
  command.required("-i,--input", "LINES.txt", flags.input, "One text on each line; - is the standard input");
  command.required("-o,--output", "OUT.npy", flags.output, "The array to write, with a row for each line");
  command.repeated("--prompt", "TEXT", flags.prompt,
                   "Goes before each line, in place of the model's default");
  command.text("--prompt-name", "NAME", flags.prompt_name, "One of the model's own prompts, such as query");
  command.forbid_together("--prompt", "--prompt-name");
  return command.run(argc, argv, [&] { return embed_lines(flags); });
}

}  // namespace npurt
