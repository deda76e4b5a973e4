# npurt_layer(<name> [USES <layer>...] [LINKS <library>...] [EXCEPT <folder>...] [COLD <folder>...]
#             [JOINED <folder>...])
#
# Makes the static library npurt_<name> from every .cc file under the current folder. Each layer
# offers only its own folder as an include root, so an include that points up the layers fails to
# compile. The sources' properties are set before it, and COLD and JOINED are as for npurt_sources().
function(npurt_layer name)
  cmake_parse_arguments(ARG "" "" "USES;LINKS;EXCEPT;COLD;JOINED" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  foreach(folder ${ARG_EXCEPT})
    file(GLOB_RECURSE others ${folder}/*.cc)
    list(REMOVE_ITEM sources ${others})
  endforeach()
  npurt_sources(sources ${sources} COLD ${ARG_COLD} JOINED ${ARG_JOINED})
  add_library(npurt_${name} STATIC ${sources})
  if(name IN_LIST NPURT_SMALL_LAYERS)
    target_compile_options(npurt_${name} PRIVATE $<$<CONFIG:Release>:-Oz>)
  endif()

  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  target_include_directories(npurt_${name} PUBLIC ${root})

  list(TRANSFORM ARG_USES PREPEND npurt_)
  target_link_libraries(npurt_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
endfunction()

# npurt_schema(<layer> <NAME.fbs>)
#
# Lets the layer include NAME_generated.h. The target npurt_<layer>_schema makes it.
function(npurt_schema layer schema)
  cmake_path(ABSOLUTE_PATH schema NORMALIZE)
  cmake_path(GET schema STEM name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  add_custom_command(OUTPUT ${folder}/${name}_generated.h DEPENDS ${schema}
                     COMMAND flatbuffers::flatc --cpp --scoped-enums -o ${folder} ${schema})
  add_custom_target(npurt_${layer}_schema DEPENDS ${folder}/${name}_generated.h)
  add_dependencies(npurt_${layer} npurt_${layer}_schema)
  target_include_directories(npurt_${layer} SYSTEM PRIVATE ${folder})
endfunction()

# npurt_device(<name> <source>...)
#
# Makes libnpurt_<name>.so, which the runtime loads for the device of that name.
function(npurt_device name)
  add_library(npurt_${name} MODULE ${ARGN})
  target_compile_definitions(npurt_${name} PRIVATE NPURT_RELEASE="${PROJECT_VERSION}")
  target_link_libraries(npurt_${name} PRIVATE npurt_backends)
  target_link_options(npurt_${name} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()
