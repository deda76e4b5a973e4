find_package(CLI11 REQUIRED)

# The commands' parts. Each command links only those that it calls.
add_library(npurt_apps STATIC npy.cc common/command_line.cc common/printable.cc)
target_include_directories(npurt_apps PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npurt_apps PUBLIC npurt_formats PRIVATE CLI11::CLI11)
set_source_files_properties(common/command_line.cc
                            PROPERTIES COMPILE_DEFINITIONS NPURT_VERSION_TEXT="${PROJECT_VERSION}")
# Optimising these header-only libraries triples their compile time, and they run once.
set_source_files_properties(common/command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

# Everything that a user runs, without the tests.
add_custom_target(apps)

# npu-JOB, from npu_JOB.cc.
file(GLOB mains CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} npu_*.cc)
foreach(main ${mains})
  string(REGEX REPLACE "npu_(.*)\\.cc" "npu-\\1" command ${main})
  add_executable(${command} ${main})
  target_link_libraries(${command} PRIVATE npurt_apps)
  add_dependencies(apps ${command})
  install(TARGETS ${command})
endforeach()
