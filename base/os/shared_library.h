// Libraries that are opened while the program runs.
#pragma once

#include <string>

namespace npurt {

// It is never closed: exceptions and deleters that its code made may outlive any owner.
class SharedLibrary {
 public:
  // kNow finds a missing symbol at once. kLazy opens a large library sooner.
  enum class Linking { kNow, kLazy };

  // `name` is a path, or a file name for the loader to search.
  SharedLibrary(const std::string& name, Linking linking);

  // Empty if it has loaded.
  const std::string& problem() const { return problem_; }

  // Throws where there is none.
  void* symbol(const char* name) const;

 private:
  std::string name_;
  void* handle_;
  std::string problem_;
};

// The path of the shared library or the program that this code is in; empty where it is unknown.
std::string own_file();

}  // namespace npurt
