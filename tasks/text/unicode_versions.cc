#include "tasks/text/unicode_versions.h"

namespace npurt::text {
utf8proc_category_t bert_category(char32_t c) { return utf8proc_category(c); }
bool is_new_to_normalizer(char32_t) { return false; }
utf8proc_category_t normalizer_category(char32_t c) { return utf8proc_category(c); }
char32_t simple_lowercase(char32_t c) { return utf8proc_tolower(c); }
char32_t regex_stand_in(char32_t c) { return c; }
}  // namespace npurt::text
