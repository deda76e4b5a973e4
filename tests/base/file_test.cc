#include <doctest/doctest.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/os/atomic_file.h"
#include "base/os/mapped_file.h"
#include "base/shared_bytes.h"

namespace npurt {
namespace {

struct Folder {
  Folder() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  ~Folder() { std::filesystem::remove_all(path); }

  int64_t entries() const { return std::distance(std::filesystem::directory_iterator(path), {}); }

  std::string path = std::filesystem::temp_directory_path() / "npurt-XXXXXX";
};

std::string text_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

void write_text(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

// Of the mapping of that file.
int64_t resident_kilobytes(const std::string& path) {
  std::ifstream mappings("/proc/self/smaps");
  std::string word;
  while (mappings >> word && word != path) continue;
  while (mappings >> word && word != "Rss:") continue;
  int64_t kilobytes = -1;
  mappings >> kilobytes;
  return kilobytes;
}

}  // namespace

TEST_CASE_FIXTURE(Folder, "a part of a file leaves memory with its last owner, and keeps the file mapped") {
  constexpr int64_t kHalf = int64_t{8} << 20;
  const std::string name = std::filesystem::canonical(path) / "weights";
  write_text(name, std::string(2 * kHalf, 'w'));
  SharedBytes file = SharedBytes::of_file(name);
  SharedBytes first = file.part(file.bytes.first(kHalf));
  const SharedBytes second = file.part(file.bytes.last(kHalf));
  CHECK(SharedBytes::maps_file(second.owner));
  CHECK(std::ranges::count(file.bytes, std::byte{'w'}) == 2 * kHalf);
  CHECK(resident_kilobytes(name) == 2 * kHalf / 1024);
  file = first = {};
  CHECK(resident_kilobytes(name) <= kHalf / 1024);
  CHECK(std::ranges::count(second.bytes, std::byte{'w'}) == kHalf);
}

TEST_CASE_FIXTURE(Folder, "a file changes only at the commit, and an earlier mapping keeps its contents") {
  const std::string name = path + "/a";
  write_text(name, "old");
  const MappedFile before(name);
  AtomicFile file(name);
  file.write("brand ");
  file.write("new");
  CHECK(text_of(MappedFile(name)) == "old");
  file.commit();
  CHECK(text_of(MappedFile(name)) == "brand new");
  CHECK(text_of(before) == "old");
  CHECK(entries() == 1);
}

TEST_CASE_FIXTURE(Folder, "a write that is abandoned leaves nothing behind") {
  AtomicFile(path + "/a").write("half");
  CHECK(entries() == 0);
}

TEST_CASE_FIXTURE(Folder, "a replaced file keeps its permissions and the links to it") {
  namespace fs = std::filesystem;
  const std::string name = path + "/a";
  const std::string link = path + "/link";
  fs::create_symlink("a", link);
  CHECK_THROWS_WITH(AtomicFile{link}, doctest::Contains("broken link"));
  write_text(name, "old");
  for (const auto mode : {fs::perms{0600}, fs::perms{0666}}) {
    fs::permissions(name, mode);
    write_text(link, "new");
    CHECK(fs::status(name).permissions() == mode);
  }
  CHECK(fs::is_symlink(link));
  CHECK(text_of(MappedFile(name)) == "new");
}

TEST_CASE_FIXTURE(Folder, "a name may be as long as the file system allows") {
  const std::string name = path + "/" + std::string(255, 'a');
  write_text(name, "text");
  CHECK(text_of(MappedFile(name)) == "text");
}

TEST_CASE_FIXTURE(Folder, "an empty file maps to no bytes") {
  write_text(path + "/a", "");
  CHECK(MappedFile(path + "/a").bytes().empty());
}

TEST_CASE_FIXTURE(Folder, "missing paths, folders and pipes are refused") {
  const std::string pipe = path + "/pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  for (const std::string& name : {path + "/missing/a", path, pipe}) {
    INFO(name);
    CHECK_THROWS_AS(MappedFile{name}, Error);
    CHECK_THROWS_AS(AtomicFile{name}, Error);
  }
  CHECK(std::filesystem::is_fifo(pipe));
}

}  // namespace npurt
