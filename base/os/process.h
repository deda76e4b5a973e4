// What the system tells this process about itself, and does to it.
#pragma once

#include <cstdint>
#include <string_view>

namespace npurt {

// It differs in a child of fork().
int process_id();

// Empty where it is not set.
std::string_view environment_variable(const char* name);

// 64 bits of the system's entropy.
uint64_t draw_seed();

// Makes a write past the limit on file sizes an error, as a full disk is, where it would end the process.
// Only a program may call it: the library leaves its host's signals alone.
void survive_file_size_limit();

[[noreturn]] void sleep_for_ever();

}  // namespace npurt
