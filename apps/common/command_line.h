// A command's flags, help and exit status. It keeps CLI11, which is slow to compile, in one file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "formats/shape.h"

namespace CLI {
class App;
}

namespace npurt {

// Within CommandLine::run, ends the command with the status for wrong usage.
[[noreturn]] void refuse_usage(const std::string& message);
// Likewise, where `check` throws an Error.
void check_usage(FunctionRef<void()> check);

class CommandLine {
 public:
  CommandLine(const std::string& name, const std::string& purpose, const std::string& examples);
  ~CommandLine();

  // `names` is "-o,--output", or a bare word for a positional argument; `kind` stands for the value in the
  // help.
  void required(const std::string& names, const std::string& kind, std::string& value,
                const std::string& help);
  void text(const std::string& names, const std::string& kind, std::string& value, const std::string& help);
  void repeated(const std::string& names, const std::string& kind, std::vector<std::string>& values,
                const std::string& help);
  void choice(const std::string& names, const std::vector<std::string>& choices, std::string& value,
              const std::string& help);
  void number(const std::string& names, const std::string& kind, int least, int& value,
              const std::string& help);
  void number(const std::string& names, const std::string& kind, std::optional<uint64_t>& value,
              const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  // Finite numbers; several have commas between them.
  void real(const std::string& name, std::optional<double>& value, const std::string& help);
  void reals(const std::string& name, std::vector<double>& values, const std::string& help);
  // 1,3,224,224, or `scalar`.
  void sizes(const std::string& name, std::optional<Shape>& value, const std::string& help);
  // --shape NAME=SIZES, which may be repeated.
  void shapes(std::map<std::string, Shape>& values, const std::string& help);
  void forbid_together(const std::string& first, const std::string& second);

  // Parses, then calls `body`. Returns 0 where that returns true, 1 where it returns false or throws, and 2
  // for wrong usage.
  int run(int argc, char** argv, FunctionRef<bool()> body);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace npurt
