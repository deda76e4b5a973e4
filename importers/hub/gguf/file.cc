#include "importers/hub/gguf/file.h"

#include <bit>
#include <cstring>

#include "base/checked.h"
#include "formats/element.h"

namespace npurt::hub {
namespace {

constexpr uint64_t kMaxKeyValues = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 16;
constexpr uint64_t kMaxListItems = 1 << 22;
constexpr uint32_t kMaxTensorRank = 4;

constexpr uint32_t kTextType = 8;
constexpr uint32_t kListType = 9;
// By their numbers in the file. The two above have no entry that is read.
constexpr DType kValueTypes[] = {DType::kU8,  DType::kI8,  DType::kU16,  DType::kI16, DType::kU32,
                                 DType::kI32, DType::kF32, DType::kBool, DType::kU8,  DType::kU8,
                                 DType::kU64, DType::kI64, DType::kF64};

// The commoner types of tensors that npurt cannot read, so that a message names them as file names do.
constexpr std::pair<uint32_t, std::string_view> kOtherTensorTypes[] = {
    {10, "Q2_K"},  {11, "Q3_K"},   {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
    {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"},   {22, "IQ2_S"},  {23, "IQ4_XS"},
    {29, "IQ1_M"}, {34, "TQ1_0"},  {35, "TQ2_0"},   {39, "MXFP4"}};

}  // namespace

class GgufFile::Cursor {
 public:
  Cursor(const GgufFile& file, size_t offset) : file_(file), offset_(offset) {}

  size_t offset() const { return offset_; }

  std::span<const std::byte> take(uint64_t count) {
    const std::span<const std::byte> all = file_.file_.bytes;
    if (count > all.size() - offset_) {
      fail(ErrorCode::kInvalidModel,
           "{} is cut short or damaged: its {} bytes end within its header; download it again", file_.name_,
           all.size());
    }
    offset_ += count;
    return all.subspan(offset_ - count, count);
  }

  template <typename T>
  T read() {
    T number;
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  uint64_t count(uint64_t limit, std::string_view what) {
    const auto number = read<uint64_t>();
    if (number > limit)
      fail(ErrorCode::kUnsupported, "{} has {} {}; the limit is {}", file_.name_, number, what, limit);
    return number;
  }

  std::string_view text() {
    const std::span<const std::byte> bytes = take(read<uint64_t>());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  // Of any type but a list.
  Json value(uint32_t type) {
    if (type == kTextType) return Json::of_text(text());
    if (type == kListType || type >= std::size(kValueTypes)) {
      fail(ErrorCode::kInvalidModel, "{} has {}", file_.name_,
           type == kListType ? "a list of lists" : fmt::format("a value of the unknown type {}", type));
    }
    const DType dtype = kValueTypes[type];
    alignas(8) std::byte element[8];
    const auto bytes = static_cast<size_t>(byte_size(dtype, 1));
    std::memcpy(element, take(bytes).data(), bytes);
    if (dtype == DType::kBool) return Json::of_bool(element[0] != std::byte{0});
    return is_float(dtype) ? Json::of_real(load_double(dtype, element, 0))
                           : Json::of_integer(load_int(dtype, element, 0));
  }

 private:
  const GgufFile& file_;
  size_t offset_;
};

GgufFile::GgufFile(SharedBytes file, std::string name) : file_(std::move(file)), name_(std::move(name)) {
  Cursor cursor(*this, 0);
  if (std::memcmp(cursor.take(4).data(), "GGUF", 4) != 0)
    fail(ErrorCode::kInvalidModel, "{} is not a GGUF file", name_);
  if (const auto version = cursor.read<uint32_t>(); version != 2 && version != 3) {
    if (version == 2U << 24 || version == 3U << 24) fail(ErrorCode::kUnsupported, "{} is big-endian", name_);
    fail(ErrorCode::kUnsupported, "{} has GGUF's version {}; npurt reads 2 and 3", name_, version);
  }
  tensor_count_ = cursor.count(kMaxTensors, "tensors");
  int64_t values_left = kMaxJsonValues;
  for (uint64_t left = cursor.count(kMaxKeyValues, "key-values"); left > 0; --left) {
    const std::string key(cursor.text());
    const auto type = cursor.read<uint32_t>();
    settings_.set(key, type == kListType ? read_list(cursor, key, values_left) : cursor.value(type));
  }
  tensors_offset_ = cursor.offset();
}

Json GgufFile::read_list(Cursor& cursor, const std::string& key, int64_t& values_left) {
  const auto type = cursor.read<uint32_t>();
  const uint64_t count = cursor.count(kMaxListItems, "items in a list");
  lists_[key] = {type, count, cursor.offset()};
  const bool is_listed = count <= kMaxListed && (values_left -= static_cast<int64_t>(count)) >= 0;
  Json list = is_listed ? Json{.kind = Json::Kind::kList} : Json::of_text(fmt::format("a list of {}", count));
  for (uint64_t index = 0; index < count; ++index) {
    if (is_listed) {
      list.append(cursor.value(type));
    } else if (type == kTextType) {
      cursor.text();
    } else {
      cursor.value(type);
    }
  }
  return list;
}

std::vector<std::string_view> GgufFile::texts(const std::string& key) const {
  if (settings_.find(key) == nullptr) return {};
  const auto found = lists_.find(key);
  if (found == lists_.end() || found->second.type != kTextType)
    fail(ErrorCode::kInvalidModel, "{} must be a list of texts", key);
  Cursor cursor(*this, found->second.offset);
  std::vector<std::string_view> all(found->second.count);
  for (std::string_view& item : all) item = cursor.text();
  return all;
}

std::vector<double> GgufFile::numbers(const std::string& key) const {
  if (settings_.find(key) == nullptr) return {};
  const auto found = lists_.find(key);
  if (found == lists_.end() || found->second.type == kTextType)
    fail(ErrorCode::kInvalidModel, "{} must be a list of numbers", key);
  Cursor cursor(*this, found->second.offset);
  std::vector<double> all(found->second.count);
  for (double& item : all) item = cursor.value(found->second.type).real;
  return all;
}

void GgufFile::add_tensors(Checkpoint& checkpoint) const {
  Cursor cursor(*this, tensors_offset_);
  std::vector<std::pair<Weight, uint64_t>> placed;
  for (uint64_t left = tensor_count_; left > 0; --left) {
    Weight weight{.name = std::string(cursor.text())};
    const auto rank = cursor.read<uint32_t>();
    if (rank == 0 || rank > kMaxTensorRank)
      fail(ErrorCode::kInvalidModel, "{} is damaged: the tensor '{}' has {} axes", name_, weight.name, rank);
    // The file lists the innermost axis first.
    for (uint32_t axis = 0; axis < rank; ++axis)
      weight.shape.insert(weight.shape.begin(), cursor.read<int64_t>());
    if (element_count(weight.shape) == 0)
      fail(ErrorCode::kInvalidModel, "the tensor '{}' is empty", weight.name);
    weight.gguf_type = cursor.read<uint32_t>();
    for (const auto& [type, name] : kOtherTensorTypes) {
      if (type != weight.gguf_type) continue;
      fail(ErrorCode::kUnsupported,
           "the tensor '{}' has the type {}, which npurt does not read; use a file in Q4_0, Q4_K_M, Q5_K_M, "
           "Q6_K or Q8_0",
           weight.name, name);
    }
    placed.emplace_back(std::move(weight), cursor.read<uint64_t>());
  }

  const Json* given = settings_.find("general.alignment");
  const int64_t alignment = given != nullptr ? given->integer : 32;
  if (alignment > 1 << 30 || alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment)))
    fail(ErrorCode::kInvalidModel, "{} is damaged: general.alignment is not a power of two", name_);
  const uint64_t start = round_up(static_cast<int64_t>(cursor.offset()), alignment);
  const uint64_t size = file_.bytes.size();
  for (auto& [weight, offset] : placed) {
    const compose::StoredRows rows = weight.rows();
    const uint64_t bytes =
        checked_mul(rows.rows, compose::stored_row_bytes(rows.name, rows.gguf_type, rows.depth));
    if (start > size || offset > size - start || bytes > size - start - offset) {
      fail(ErrorCode::kInvalidModel,
           "{} is cut short: its {} bytes end before the tensor '{}' does; download it again", name_, size,
           weight.name);
    }
    weight.data = file_.part(file_.bytes.subspan(start + offset, bytes));
    checkpoint.add(std::move(weight));
  }
}

}  // namespace npurt::hub
