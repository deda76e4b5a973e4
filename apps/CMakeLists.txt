find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

set_source_files_properties(common/command_line.cc
                            PROPERTIES COMPILE_DEFINITIONS NPURT_VERSION_TEXT="${PROJECT_VERSION}")
# Optimising these header-only libraries triples their compile time, and they run once.
set_source_files_properties(common/command_line.cc convert/report_json.cc inspect/inspection_json.cc run/run_json.cc
                            run/model_labels.cc npu_generate.cc PROPERTIES COMPILE_OPTIONS -O0)

set(model_commands convert format inspect run)
set(task_commands embed generate transcribe)

# The commands' parts.
list(TRANSFORM model_commands REPLACE ".+" "npu_\\0.cc" OUTPUT_VARIABLE bodies)
file(GLOB parts CONFIGURE_DEPENDS ${bodies} npy.cc common/*.cc convert/*.cc image/*.cc inspect/*.cc run/*.cc)
npurt_sources(parts ${parts} COLD common convert inspect)
add_library(npurt_apps STATIC ${parts})
target_include_directories(npurt_apps PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(npurt_apps PUBLIC npurt_convert PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(npurt_apps PRIVATE npurt_pictures)

# Apart, so that the other commands need none of the tasks' libraries.
list(TRANSFORM task_commands REPLACE ".+" "npu_\\0.cc" OUTPUT_VARIABLE bodies)
file(GLOB task_parts CONFIGURE_DEPENDS sound/*.cc tasks/*.cc)
npurt_sources(task_parts ${task_parts} COLD sound tasks)
add_library(npurt_task_apps STATIC ${bodies} ${task_parts})
target_link_libraries(npurt_task_apps PUBLIC npurt_tasks npurt_apps PRIVATE nlohmann_json::nlohmann_json npurt_sound)

add_executable(classify examples/classify.c)
target_link_libraries(classify PRIVATE npurt)
add_executable(chat examples/chat.c)
target_link_libraries(chat PRIVATE npurt_tasks_shared)
set_target_properties(chat classify PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

# Everything that a user runs, without the tests.
add_custom_target(apps DEPENDS chat classify)
if(TARGET npurt_cuda)
  add_dependencies(apps npurt_cuda)
endif()

foreach(job ${model_commands} ${task_commands})
  set(command npu-${job})
  add_executable(${command} main.cc)
  target_compile_definitions(${command} PRIVATE NPURT_COMMAND=npu_${job})
  if(job IN_LIST task_commands)
    target_link_libraries(${command} PRIVATE npurt_task_apps)
  else()
    target_link_libraries(${command} PRIVATE npurt_apps)
  endif()
  add_dependencies(apps ${command})
endforeach()
