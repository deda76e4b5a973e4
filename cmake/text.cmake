# The libraries with which tokenizers match patterns and normalize Unicode: the target npurt_text_libraries, and their
# files in NPURT_TEXT_LIBRARIES. libnpurt does not use them.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
set(NPURT_TEXT_LIBRARIES ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})

add_library(npurt_text_libraries INTERFACE)
target_include_directories(npurt_text_libraries SYSTEM INTERFACE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(npurt_text_libraries INTERFACE ${NPURT_TEXT_LIBRARIES})
