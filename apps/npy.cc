#include "apps/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "base/os/atomic_file.h"
#include "base/os/mapped_file.h"
#include "formats/convert.h"
#include "formats/element.h"

namespace npurt {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kBlanks = " \t\r\n";

struct TypeCode {
  DType dtype;
  std::string_view code;
};

constexpr TypeCode kTypeCodes[] = {
    {DType::kBool, "b1"}, {DType::kF16, "f2"}, {DType::kF32, "f4"}, {DType::kF64, "f8"},
    {DType::kI8, "i1"},   {DType::kI16, "i2"}, {DType::kI32, "i4"}, {DType::kI64, "i8"},
    {DType::kU8, "u1"},   {DType::kU16, "u2"}, {DType::kU32, "u4"}, {DType::kU64, "u8"},
};

std::string_view take(std::string_view& text, size_t count) {
  if (count > text.size()) fail(kInvalid, "it is cut short inside its header");
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

void skip(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

// Removes the header from `file` and gives its text, which is a Python dictionary.
std::string_view take_header(std::string_view& file) {
  if (file.starts_with("PK"))
    fail(kInvalid, "it is a .npz or other zip archive; write each array with numpy.save");
  if (!file.starts_with(kMagic)) fail(kInvalid, "it is not a .npy file; write one with numpy.save");
  file.remove_prefix(kMagic.size());
  const int version = static_cast<unsigned char>(take(file, 2)[0]);
  if (version < 1 || version > 3)
    fail(ErrorCode::kUnsupported, "its version is {}; 1 to 3 are supported", version);
  const DType length_type = version == 1 ? DType::kU16 : DType::kU32;
  const std::string_view length = take(file, byte_size(length_type, 1));
  return take(file, load_bits(length_type, reinterpret_cast<const std::byte*>(length.data()), 0));
}

// The header from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  const size_t colon = header.find(':', at);
  if (colon == std::string_view::npos) fail(kInvalid, "its header has no '{}'", key);
  header.remove_prefix(colon + 1);
  skip(header, kBlanks);
  return header;
}

struct ElementType {
  DType dtype;
  bool big_endian;
};

ElementType parse_type(std::string_view text) {
  if (text.starts_with('[')) fail(ErrorCode::kUnsupported, "it holds records; save each field by itself");
  skip(text, "'\"");
  const std::string_view whole = text.substr(0, text.find_first_of("'\""));
  std::string_view code = whole;
  skip(code, "<>|=");
  const TypeCode* type = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (type == std::end(kTypeCodes)) {
    fail(ErrorCode::kUnsupported, "its dtype is '{:.16}'; save it as bool, integers or float16, 32 or 64",
         whole);
  }
  return {type->dtype, whole.starts_with('>')};
}

bool parse_order(std::string_view text) {
  if (!text.starts_with("True") && !text.starts_with("False"))
    fail(kInvalid, "its 'fortran_order' is malformed");
  return text.starts_with("True");
}

Shape parse_shape(std::string_view text) {
  if (take(text, 1) != "(") fail(kInvalid, "its 'shape' is not a tuple");
  Shape shape;
  for (skip(text, kBlanks); !text.starts_with(')'); skip(text, kBlanks)) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail(kInvalid, "its 'shape' is malformed or too large");
    text.remove_prefix(end - text.data());
    skip(text, "L ,");  // Python 2 wrote an L after long integers.
  }
  return shape;
}

Tensor from_fortran_order(const Tensor& stored) {
  StridedView view = dense_view({stored.shape.rbegin(), stored.shape.rend()});
  std::ranges::reverse(view.sizes);
  std::ranges::reverse(view.strides);
  Tensor tensor = Tensor::allocate(stored.dtype, stored.shape);
  Conversion(view, describe(tensor.dtype, tensor.shape)).run(stored.bytes(), tensor.bytes());
  return tensor;
}

// Everything before the elements, which start on a multiple of 64 bytes.
std::string header_for(std::string_view code, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 code.ends_with('1') ? '|' : '<', code, fmt::join(shape, ", "),
                                 shape.size() == 1 ? "," : "");
  std::string start = std::string(kMagic) + '\1' + '\0';
  const int64_t before = std::ssize(start) + 2;
  const int64_t length = round_up(before + std::ssize(text) + 1, kAlignment) - before;
  if (length > UINT16_MAX) fail(ErrorCode::kUnsupported, "a .npy file cannot hold rank {}", shape.size());
  text.resize(length - 1, ' ');
  return start + static_cast<char>(length & 0xff) + static_cast<char>(length >> 8) + text + '\n';
}

}  // namespace

Tensor parse_npy(std::span<const std::byte> bytes) {
  std::string_view file(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::string_view header = take_header(file);
  const ElementType type = parse_type(value_of(header, "descr"));
  const bool fortran_order = parse_order(value_of(header, "fortran_order"));
  const Shape shape = parse_shape(value_of(header, "shape"));
  if (const int64_t needed = byte_size(type.dtype, element_count(shape)); needed != std::ssize(file)) {
    fail(kInvalid, "it is {}: {} {} takes {} bytes, but {} follow the header",
         needed > std::ssize(file) ? "cut short" : "damaged, or holds more than one array",
         dtype_name(type.dtype), shape_text(shape), needed, file.size());
  }
  Tensor tensor = Tensor::copy_of(type.dtype, shape, bytes.last(file.size()));
  if (type.big_endian) {
    const int64_t width = byte_size(type.dtype, 1);
    for (std::byte* at = tensor.data; at != tensor.data + file.size(); at += width)
      std::reverse(at, at + width);
  }
  if (type.dtype == DType::kBool) {
    // NumPy saves a mask of 0 and 255 that was viewed as bool as it is, and the kernels need 0 and 1.
    for (std::byte& flag : tensor.bytes()) flag = std::byte{flag != std::byte{0}};
  }
  return fortran_order && !file.empty() ? from_fortran_order(tensor) : tensor;
}

Tensor read_npy(const std::string& path) {
  const MappedFile file(path);
  try {
    return parse_npy(file.bytes());
  } catch (const Error& error) {
    fail(error.code(), "cannot read '{}': {}", path, error.what());
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const TypeCode* type = std::ranges::find(kTypeCodes, tensor.dtype, &TypeCode::dtype);
  if (type == std::end(kTypeCodes)) {
    const DType integer = is_signed_integer(tensor.dtype) ? DType::kI8 : DType::kU8;
    return write_npy(
        path, from_doubles(is_float(tensor.dtype) ? DType::kF32 : integer, tensor.shape, to_doubles(tensor)));
  }
  AtomicFile file(path);
  file.write(header_for(type->code, tensor.shape));
  file.write(tensor.bytes());
  file.commit();
}

}  // namespace npurt
