// Mutations that keep a file well formed, so that the damage reaches the code behind its parser.
#pragma once

#include <cstddef>
#include <cstdint>

namespace npurt::fuzz {

// Each changes `data` in place and returns its new size, as libFuzzer's own mutator does.
// Puts a small or an extreme number into one aligned word.
size_t mutate_words(uint8_t* data, size_t size, size_t max_size, unsigned seed);
// Changes, drops or repeats one field at any depth, and mends the lengths of the messages around it.
size_t mutate_protobuf(uint8_t* data, size_t size, size_t max_size, unsigned seed);

}  // namespace npurt::fuzz
