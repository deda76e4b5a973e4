#include "importers/zip_archive.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/function_ref.h"

namespace npurt {
namespace {

// minizip reads through callbacks, whose context is one of these.
struct ZipCursor {
  static ZipCursor& of(void* context) { return *static_cast<ZipCursor*>(context); }

  zlib_filefunc64_def callbacks() {
    return {.zopen64_file = [](void* context, const void* /*name*/, int /*mode*/) { return context; },
            .zread_file = read,
            .ztell64_file = [](void* context, void* /*stream*/) -> ZPOS64_T { return of(context).at; },
            .zseek64_file = seek,
            .zclose_file = [](void* /*context*/, void* /*stream*/) { return 0; },
            .zerror_file = [](void* /*context*/, void* /*stream*/) { return 1; },
            .opaque = this};
  }

  static uLong read(void* context, void* /*stream*/, void* target, uLong wanted) {
    ZipCursor& cursor = of(context);
    const size_t count = std::min<size_t>(wanted, cursor.bytes.size() - cursor.at);
    std::copy_n(cursor.bytes.data() + cursor.at, count, static_cast<std::byte*>(target));
    cursor.at += count;
    return count;
  }

  static long seek(void* context, void* /*stream*/, ZPOS64_T offset, int origin) {
    ZipCursor& cursor = of(context);
    const size_t from = origin == ZLIB_FILEFUNC_SEEK_SET
                            ? 0
                            : (origin == ZLIB_FILEFUNC_SEEK_CUR ? cursor.at : cursor.bytes.size());
    if (offset > cursor.bytes.size() - from) return -1;
    cursor.at = from + offset;
    return 0;
  }

  std::span<const std::byte> bytes;
  size_t at = 0;
};

[[noreturn]] void refuse_archive() {
  fail(ErrorCode::kInvalidModel, "the model's zip archive is missing or damaged");
}

std::string current_contents(unzFile archive, size_t size) {
  std::string contents(size, '\0');
  const int opened = unzOpenCurrentFile(archive);
  if (opened == Z_MEM_ERROR || opened == UNZ_INTERNALERROR) throw std::bad_alloc();
  // Closing checks the CRC.
  if (opened != UNZ_OK || unzReadCurrentFile(archive, contents.data(), size) != std::ssize(contents) ||
      unzCloseCurrentFile(archive) != UNZ_OK)
    refuse_archive();
  return contents;
}

// Calls `visit` for each member, as the current one, until it gives false. Tells whether no damage showed.
bool visit_members(std::span<const std::byte> file,
                   FunctionRef<bool(unzFile, const std::string& name, const unz_file_info64&)> visit) {
  ZipCursor cursor{file};
  zlib_filefunc64_def callbacks = cursor.callbacks();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &callbacks), unzClose);
  if (!archive) return false;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    std::array<char, 1024> name{};
    if (status != UNZ_OK || unzGetCurrentFileInfo64(archive.get(), &info, name.data(), name.size() - 1,
                                                    nullptr, 0, nullptr, 0) != UNZ_OK)
      return false;
    if (!visit(archive.get(), name.data(), info)) break;
  }
  return true;
}

}  // namespace

std::vector<std::string> zip_member_names(std::span<const std::byte> file) {
  std::vector<std::string> names;
  const auto note = [&](unzFile /*archive*/, const std::string& name, const unz_file_info64& /*info*/) {
    names.push_back(name);
    return true;
  };
  if (!visit_members(file, note)) names.clear();
  return names;
}

std::map<std::string, std::string> unzip_files(std::span<const std::byte> file,
                                               const std::set<std::string>& names, size_t most_bytes) {
  std::map<std::string, std::string> found;
  size_t bytes = 0;
  const auto read = [&](unzFile archive, const std::string& name, const unz_file_info64& info) {
    if (!names.contains(name) || found.contains(name)) return found.size() < names.size();
    // minizip would hand some others over as they are stored.
    if (info.compression_method != 0 && info.compression_method != Z_DEFLATED)
      fail(ErrorCode::kUnsupported, "'{}' is neither stored nor deflated", name);
    if (info.uncompressed_size > most_bytes - bytes)
      fail(ErrorCode::kUnsupported, "the model's associated files take over {} bytes", most_bytes);
    bytes += info.uncompressed_size;
    found[name] = current_contents(archive, info.uncompressed_size);
    return found.size() < names.size();
  };
  if (!visit_members(file, read)) refuse_archive();
  return found;
}

}  // namespace npurt
