// Whether a person is at the other end of a stream.
#pragma once

#include <cstdio>

namespace npurt {

bool is_terminal(std::FILE* stream);

}  // namespace npurt
