find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

set_source_files_properties(common/command_line.cc
                            PROPERTIES COMPILE_DEFINITIONS NPURT_VERSION_TEXT="${PROJECT_VERSION}")
# Optimising these header-only libraries triples their compile time, and they run once.
set_source_files_properties(common/command_line.cc convert/report_json.cc inspect/inspection_json.cc run/run_json.cc
                            run/model_labels.cc PROPERTIES COMPILE_OPTIONS -O0)

# The commands' parts.
file(GLOB parts CONFIGURE_DEPENDS npu_*.cc npy.cc common/*.cc convert/*.cc image/*.cc inspect/*.cc run/*.cc)
npurt_sources(parts ${parts} COLD common convert inspect)
add_library(npurt_apps STATIC ${parts})
target_include_directories(npurt_apps PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npurt_apps PUBLIC npurt_convert PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(npurt_apps PRIVATE npurt_pictures)

add_executable(classify examples/classify.c)
set_target_properties(classify PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(classify PRIVATE npurt)
add_executable(generate examples/generate.cc)
target_link_libraries(generate PRIVATE npurt)

# Everything that a user runs, without the tests.
add_custom_target(apps DEPENDS classify generate)
if(TARGET npurt_cuda)
  add_dependencies(apps npurt_cuda)
endif()

foreach(job convert format inspect run)
  set(command npu-${job})
  add_executable(${command} main.cc)
  target_compile_definitions(${command} PRIVATE NPURT_COMMAND=npu_${job})
  target_link_libraries(${command} PRIVATE npurt_apps)
  add_dependencies(apps ${command})
endforeach()
