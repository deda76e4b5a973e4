#include "base/os/process.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>

namespace npurt {

int process_id() { return getpid(); }

std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

uint64_t draw_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

void survive_file_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

void sleep_for_ever() {
  for (;;) pause();
}

}  // namespace npurt
