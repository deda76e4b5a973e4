#include "apps/common/command_line.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <limits>

#include "apps/common/printable.h"
#include "apps/common/version.h"
#include "base/error.h"
#include "base/os/process.h"

namespace npurt {
namespace {

// Empty unless all of `text` is numbers with commas between them. A space may follow a comma.
template <typename Number>
std::vector<Number> parse_list(std::string_view text) {
  std::vector<Number> numbers;
  const char* end = text.data() + text.size();
  for (const char* next = text.data();;) {
    const auto [stop, problem] = std::from_chars(next, end, numbers.emplace_back());
    if (problem != std::errc() || !std::isfinite(numbers.back()) || (stop != end && *stop != ',')) return {};
    if (stop == end) return numbers;
    next = stop + (std::string_view(stop, end).starts_with(", ") ? 2 : 1);
  }
}

// CLI11 would take 010 for octal.
template <typename Number>
Number parse_whole(const std::string& flag, std::string_view text, Number least) {
  const std::vector<Number> numbers = parse_list<Number>(text);
  if (numbers.size() != 1 || numbers[0] < least) {
    refuse_usage(fmt::format("{}: '{}' is not a whole number from {} to {}", flag, text, least,
                             std::numeric_limits<Number>::max()));
  }
  return numbers[0];
}

Shape parse_sizes(const std::string& flag, std::string_view text) {
  Shape sizes = parse_list<int64_t>(text);
  if (text != "scalar" && (sizes.empty() || std::ranges::min(sizes) < 0))
    refuse_usage(fmt::format("{}: '{}' is not sizes with commas between them, such as 224,224", flag, text));
  return sizes;
}

std::vector<double> parse_reals(const std::string& flag, std::string_view text, bool takes_several) {
  std::vector<double> numbers = parse_list<double>(text);
  if (numbers.empty() || (numbers.size() > 1 && !takes_several)) {
    refuse_usage(fmt::format("{}: '{}' is not a number such as 0.5{}", flag, text,
                             takes_several ? ", or several with commas between them" : ""));
  }
  return numbers;
}

// The name ends at the last '=', as it may hold one itself.
void add_shape(const std::string& text, std::map<std::string, Shape>& shapes) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0) {
    refuse_usage("--shape: '" + text + "' is not of the form NAME=1,3,224,224");
  }
  // A script that joins a scalar's sizes gives none.
  const Shape sizes = text.ends_with('=') ? Shape() : parse_sizes("--shape", text.substr(equals + 1));
  if (!shapes.emplace(text.substr(0, equals), sizes).second) {
    refuse_usage("--shape: '" + text.substr(0, equals) + "' is given twice");
  }
}

}  // namespace

void refuse_usage(const std::string& message) { throw CLI::ValidationError(message); }

void check_usage(FunctionRef<void()> check) {
  try {
    check();
  } catch (const Error& error) {
    refuse_usage(error.what());
  }
}

CommandLine::CommandLine(const std::string& name, const std::string& purpose, const std::string& examples)
    : app_(std::make_unique<CLI::App>(purpose, name)) {
  app_->footer("Examples:\n" + examples + "\nExit status: 0 success, 1 failure or mismatch, 2 wrong usage.");
  app_->set_version_flag(
      "--version", [name] { return name + " " NPURT_VERSION_TEXT "\n" + machine_text(); },
      "Print the version, the instruction set and the devices");
}

CommandLine::~CommandLine() = default;

void CommandLine::required(const std::string& names, const std::string& kind, std::string& value,
                           const std::string& help) {
  app_->add_option(names, value, help)->type_name(kind)->required();
}

void CommandLine::text(const std::string& names, const std::string& kind, std::string& value,
                       const std::string& help) {
  // An empty value would read as an absent flag, and `--check "$UNSET"` would pass without checking.
  const auto not_empty = [](const std::string& given) { return given.empty() ? "the value is empty" : ""; };
  app_->add_option(names, value, help)->type_name(kind)->check(not_empty);
}

void CommandLine::repeated(const std::string& names, const std::string& kind,
                           std::vector<std::string>& values, const std::string& help) {
  const auto keep = [&values](const CLI::results_t& given) {
    values = given;
    return true;
  };
  app_->add_option(names, keep, help)->type_name(kind)->take_all();
}

void CommandLine::choice(const std::string& names, const std::vector<std::string>& choices,
                         std::string& value, const std::string& help) {
  app_->add_option(names, value, value.empty() ? help : fmt::format("{} (default: {})", help, value))
      ->type_name(fmt::to_string(fmt::join(choices, "|")))
      ->check(CLI::IsMember(choices).description(""));
}

void CommandLine::number(const std::string& names, const std::string& kind, int least, int& value,
                         const std::string& help) {
  const auto parse = [names, least, &value](const CLI::results_t& given) {
    value = parse_whole(names, given.at(0), least);
    return true;
  };
  app_->add_option(names, parse, help)->type_name(kind);
}

void CommandLine::number(const std::string& names, const std::string& kind, std::optional<uint64_t>& value,
                         const std::string& help) {
  const auto parse = [names, &value](const CLI::results_t& given) {
    value = parse_whole(names, given.at(0), uint64_t{0});
    return true;
  };
  app_->add_option(names, parse, help)->type_name(kind);
}

void CommandLine::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void CommandLine::real(const std::string& name, std::optional<double>& value, const std::string& help) {
  const auto parse = [name, &value](const CLI::results_t& given) {
    value = parse_reals(name, given.at(0), false)[0];
    return true;
  };
  app_->add_option(name, parse, help)->type_name("X");
}

void CommandLine::reals(const std::string& name, std::vector<double>& values, const std::string& help) {
  const auto parse = [name, &values](const CLI::results_t& given) {
    values = parse_reals(name, given.at(0), true);
    return true;
  };
  app_->add_option(name, parse, help)->type_name("X[,Y,Z]");
}

void CommandLine::sizes(const std::string& name, std::optional<Shape>& value, const std::string& help) {
  const auto parse = [name, &value](const CLI::results_t& given) {
    value = parse_sizes(name, given.at(0));
    return true;
  };
  app_->add_option(name, parse, help)->type_name("SIZES");
}

void CommandLine::shapes(std::map<std::string, Shape>& values, const std::string& help) {
  const auto parse = [&values](const CLI::results_t& given) {
    for (const std::string& text : given) add_shape(text, values);
    return true;
  };
  app_->add_option("--shape", parse, help)->type_name("NAME=SIZES")->take_all();
}

void CommandLine::forbid_together(const std::string& first, const std::string& second) {
  app_->get_option(first)->excludes(second);
}

int CommandLine::run(int argc, char** argv, FunctionRef<bool()> body) {
  const auto complain = [&](std::string_view message) {
    std::fputs(fmt::format("{}: {}\n", app_->get_name(), printable_lines(message)).c_str(), stderr);
  };
  survive_file_size_limit();
  try {
    app_->parse(argc, argv);
    const bool succeeded = body();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail(ErrorCode::kIo, "cannot write to the standard output");
    return succeeded ? 0 : 1;
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}\nRun with --help for the usage.", error.what()));
    return 2;
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return 1;
}

}  // namespace npurt
