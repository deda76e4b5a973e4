# Most of a file's compile time goes on the headers and templates that its neighbours need too. So the files of a
# folder are compiled as one, and the names in their unnamed namespaces must differ.
option(NPURT_UNITY "Compile each folder as one file, which halves a first build and slows a small change" ON)
# GCC takes an included file for a header, where such names would be a mistake.
if(NPURT_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()

# npurt_sources(<variable> <source>... [COLD <folder>...] [JOINED <folder>...])
#
# Gives what to compile for the sources. One that has options or definitions of its own by now, or is compiled for
# several instruction sets, stays apart. The COLD folders' code runs once, as a model is loaded or saved, and is
# compiled for size, but for files with options of their own. The JOINED folders count as part of their parents.
function(npurt_sources result)
  cmake_parse_arguments(ARG "" "" "COLD;JOINED" ${ARGN})
  set(compiled "")
  set(units "")
  foreach(source IN LISTS ARG_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE folder)
    cmake_path(GET folder PARENT_PATH folder)
    if(folder IN_LIST ARG_JOINED)
      cmake_path(GET folder PARENT_PATH folder)
    endif()
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(definitions ${source} COMPILE_DEFINITIONS)
    file(STRINGS ${source} per_target REGEX "^#include <hwy/foreach_target.h>" LIMIT_COUNT 1)
    if(NPURT_UNITY AND NOT options AND NOT definitions AND NOT per_target)
      string(MAKE_C_IDENTIFIER "${result}_${folder}" name)
      # With a relative path, ccache can serve another checkout.
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unity OUTPUT_VARIABLE included)
      string(APPEND text_of_${name} "#include \"${included}\"\n")
      list(APPEND units ${name})
      set(source ${CMAKE_CURRENT_BINARY_DIR}/unity/${name}.cc)
    endif()
    if(folder IN_LIST ARG_COLD AND NOT options AND NOT source IN_LIST compiled)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
    endif()
    list(APPEND compiled ${source})
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(name IN LISTS units)
    file(CONFIGURE OUTPUT unity/${name}.cc CONTENT "${text_of_${name}}" @ONLY)
  endforeach()
  list(REMOVE_DUPLICATES compiled)
  set(${result} ${compiled} PARENT_SCOPE)
endfunction()
