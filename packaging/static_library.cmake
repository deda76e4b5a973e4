# libnpurt.a holds one object, linked in advance from all that the C API reaches, whose only global symbols are
# the API's. The host's linker can then neither clash with its C++ symbols nor merge them with the host's own.
set(static_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libnpurt.a)

set(header ${PROJECT_SOURCE_DIR}/runtime/include/npurt.h)
set(layers runtime backends importers fusion graph formats base)
list(TRANSFORM layers PREPEND npurt_)
list(APPEND layers ${NPURT_STATIC_DEPENDENCIES})
list(TRANSFORM layers REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)

add_custom_command(
  OUTPUT ${static_library}
  COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} OBJCOPY=${CMAKE_OBJCOPY} AR=${CMAKE_AR}
          ${CMAKE_CURRENT_SOURCE_DIR}/link_static.sh ${static_library} ${header} ${archives}
  DEPENDS ${layers} ${header} link_static.sh
  VERBATIM)
add_custom_target(npurt_static ALL DEPENDS ${static_library})
