// The functions that every template can call: range, dict, namespace, raise_exception and strftime_now.
#pragma once

#include <memory>
#include <vector>

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

// It owns the functions, and the namespaces that they make.
class Globals {
 public:
  // Variables of the same names stay.
  void add_to(Variables& variables);

 private:
  Value keep(Object object);
  Value make_namespace(const Arguments& arguments);

  std::vector<std::shared_ptr<Object>> objects_;
  HeldBytes held_;
};

}  // namespace npurt::text::jinja
