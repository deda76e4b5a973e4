#include "fuzz/mutations.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace npurt::fuzz {
namespace {

using Random = std::mt19937;
using protozero::pbf_wire_type;

uint64_t telling_number(Random& random) {
  if (random() % 3 != 0) return uint64_t{random() % 20} - 3;
  const uint64_t power = uint64_t{1} << (random() % 4 == 0 ? 63 : random() % 64);
  return (random() % 4 == 0 ? -power : power) + random() % 3 - 1;
}

// Each as its encoded bytes. There are none where `message` is no message.
std::vector<std::string> split_fields(const std::string& message) try {
  std::vector<std::string> fields;
  protozero::pbf_reader reader(message);
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    reader.skip();
    fields.emplace_back(start, reader.data().data());
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

void mutate_message(std::string& message, Random& random);

void mutate_field(std::string& field, Random& random) {
  const std::string old = std::move(field);
  protozero::pbf_reader reader(old);
  reader.next();
  field.clear();
  protozero::pbf_writer writer(field);
  if (reader.wire_type() == pbf_wire_type::length_delimited) {
    const uint32_t number = reader.tag();
    std::string payload = reader.get_string();
    mutate_message(payload, random);
    writer.add_bytes(number, payload);
  } else if (reader.wire_type() == pbf_wire_type::varint) {
    writer.add_uint64(reader.tag(), telling_number(random));
  } else {
    writer.add_float(reader.tag(), static_cast<float>(static_cast<int64_t>(telling_number(random))) / 4);
  }
}

void mutate_message(std::string& message, Random& random) {
  std::vector<std::string> fields = split_fields(message);
  if (fields.empty()) {
    const size_t size = message.size();
    message.resize(size + 8);
    message.resize(mutate_words(reinterpret_cast<uint8_t*>(message.data()), size, size + 8, random()));
    return;
  }
  // Of two fields the longer, as it has more to change.
  const size_t first = random() % fields.size();
  const size_t second = random() % fields.size();
  std::string& chosen = fields[fields[first].size() > fields[second].size() ? first : second];
  const unsigned action = random() % 24;
  if (action == 0) chosen.clear();
  if (action == 1) chosen += std::string(chosen);
  if (action == 2) chosen = fields[random() % fields.size()];
  if (action > 2) mutate_field(chosen, random);
  message.clear();
  for (const std::string& field : fields) message += field;
}

}  // namespace

size_t mutate_words(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  const size_t width = random() % 2 == 0 ? 4 : 8;
  if (size < width || random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const uint64_t number = telling_number(random);
  std::memcpy(data + random() % (size / width) * width, &number, width);
  return size;
}

size_t mutate_protobuf(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string message(data, data + size);
  mutate_message(message, random);
  return std::copy_n(message.begin(), std::min(message.size(), max_size), data) - data;
}

}  // namespace npurt::fuzz
