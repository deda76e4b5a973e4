// NFC, NFD, NFKC and NFKD.
#pragma once

#include "tasks/text/marked_text.h"

namespace npurt::text {

struct NormalForm {
  bool composed = false;
  bool compatibility = false;
};

MarkedText to_normal_form(MarkedText text, NormalForm form);

}  // namespace npurt::text
