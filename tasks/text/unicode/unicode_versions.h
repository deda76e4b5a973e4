// The parts of `tokenizers` were built from different versions of Unicode, and PCRE2 and utf8proc from others
// again. These functions give each part's own view.
#pragma once

#include <utf8proc.h>

namespace npurt::text {

// For BERT's control characters, accents and punctuation.
utf8proc_category_t bert_category(char32_t c);

// For the normal forms and StripAccents, which leave alone a character that they do not know.
bool is_new_to_normalizer(char32_t c);
utf8proc_category_t normalizer_category(char32_t c);

// For the pre-tokenizer Digits.
utf8proc_category_t digits_category(char32_t c);

char32_t simple_lowercase(char32_t c);

// The character itself, or if PCRE2 may class it otherwise than Oniguruma does, an old one of the right class
// and of the same length in UTF-8.
char32_t regex_stand_in(char32_t c);

}  // namespace npurt::text
