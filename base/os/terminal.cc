#include "base/os/terminal.h"

#include <unistd.h>

namespace npurt {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

}  // namespace npurt
