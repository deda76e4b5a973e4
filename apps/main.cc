// Compiled once for each command.
#include <cstdio>
#include <exception>

#include "apps/commands.h"
#include "base/os/processor.h"

int main(int argc, char** argv) {
  try {
    npurt::require_processor();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
  return npurt::NPURT_COMMAND(argc, argv);
}
