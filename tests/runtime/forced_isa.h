// Models that load while a ForcedIsa lives use its instruction set.
#pragma once

#include <cstdlib>
#include <string>

#include "base/isa.h"

namespace npurt {

class ForcedIsa {
 public:
  explicit ForcedIsa(Isa isa) { force(isa); }
  ~ForcedIsa() { force(before_); }
  ForcedIsa(const ForcedIsa&) = delete;
  ForcedIsa& operator=(const ForcedIsa&) = delete;

 private:
  static void force(Isa isa) { setenv("NPURT_ISA", std::string(isa_name(isa)).c_str(), 1); }

  Isa before_ = default_isa();
};

}  // namespace npurt
