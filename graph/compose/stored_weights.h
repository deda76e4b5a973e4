// Products and embedding tables on weights that keep the type in which a checkpoint stores them.
//
// Each weight is copied once, straight into the layout that the CPU's kernels read and a model file holds. No
// later pass copies it again.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "formats/quantized/blocks.h"
#include "graph/compose/composer.h"

namespace npurt::compose {

// GGUF's numbers for the types that have no blocks. A tensor of any checkpoint can be given under them.
inline constexpr int kGgufF32 = 0;
inline constexpr int kGgufF16 = 1;
inline constexpr int kGgufBF16 = 30;

// A matrix as checkpoints hold it: a row of `depth` weights for each output channel, or for each token.
struct StoredRows {
  std::string name;  // For messages, and for the constant.
  int64_t gguf_type = kGgufF32;
  int64_t rows = 0;
  int64_t depth = 0;
  std::span<const std::byte> bytes;  // All of the rows. They need not be aligned, nor outlive a call.
  // Empty, or the rows to take, in order. They may be fewer than all.
  std::span<const int64_t> order;
};

// The bytes of such a row. Refuses, by the tensor's name, a type that has no kernels and a depth that is not
// made of whole blocks.
int64_t stored_row_bytes(const std::string& name, int64_t gguf_type, int64_t depth);

// float32 [rows, depth], in `order`. The values are exact.
Tensor to_floats(const StoredRows& matrix);

// Where weights go, so that a conversion can keep them out of private memory. Both are optional.
struct WeightMemory {
  // Writable uint8 [bytes], zeroed and aligned to 64 bytes, with its owner.
  std::function<Tensor(int64_t bytes)> allocate;
  // Told of each few megabytes of a source once they have been read, and of a weight once they are written.
  std::function<void(std::span<const std::byte>)> release;
};

// A constant of the graph, [depth, columns] in effect. Any number of products and gathers may share it.
struct StoredWeight {
  ValueId values = kNoValue;
  int64_t columns = 0;
  std::optional<BlockType> blocks;
};

// The rows of all `parts`, one after another, become its columns: so Q, K and V can be one product, which the
// caller slices. The parts must agree in type and depth.
StoredWeight add_stored_weight(Composer& graph, std::span<const StoredRows> parts,
                               const WeightMemory& memory = {});

// float32 [..., depth] -> float32 [..., columns]. Against blocks, x is rounded to int8 in groups of 32.
// Against floats of 16 bits, the arithmetic is float32's.
ValueId multiply(Composer& graph, ValueId x, const StoredWeight& weight);
// Indices [...] -> float32 [..., depth]. A negative index is an error.
ValueId gather(Composer& graph, ValueId indices, const StoredWeight& weight);

}  // namespace npurt::compose
