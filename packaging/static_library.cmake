# A static library holds one object, linked in advance from all that its C API reaches, whose only global symbols are
# the API's. The host's linker can then neither clash with its C++ symbols nor merge them with the host's own.

# npurt_static_library(<name> <header> <target>...)
#
# Makes the target <name>_static, and adds lib<name>.a to static_libraries.
function(npurt_static_library name header)
  set(library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${name}.a)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
  add_custom_command(
    OUTPUT ${library}
    COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} OBJCOPY=${CMAKE_OBJCOPY} AR=${CMAKE_AR}
            ${CMAKE_CURRENT_SOURCE_DIR}/link_static.sh ${library} ${header} ${archives}
    DEPENDS ${ARGN} ${header} link_static.sh
    VERBATIM)
  add_custom_target(${name}_static ALL DEPENDS ${library})
  set(static_libraries ${static_libraries} ${library} PARENT_SCOPE)
endfunction()

set(static_libraries "")
set(layers runtime backends importers fusion graph formats base)
list(TRANSFORM layers PREPEND npurt_)
npurt_static_library(npurt ${PROJECT_SOURCE_DIR}/runtime/include/npurt.h ${layers} ${NPURT_STATIC_DEPENDENCIES})
npurt_static_library(npurt_tasks ${PROJECT_SOURCE_DIR}/tasks/include/npurt_tasks.h npurt_tasks npurt_base)
