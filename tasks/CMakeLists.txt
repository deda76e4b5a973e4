# libnpurt_tasks. Of the runtime it sees only the public headers. The commands and the Python module link the
# layer itself, beside their own copy of the runtime.
find_package(nlohmann_json REQUIRED)

npurt_layer(tasks USES base LINKS nlohmann_json::nlohmann_json npurt_text_libraries COLD assets c_api text/jinja)
target_include_directories(npurt_tasks PUBLIC include ../runtime/include)

set(exports ${PROJECT_SOURCE_DIR}/runtime/c_api/exports.map)
add_library(npurt_tasks_shared SHARED $<TARGET_OBJECTS:npurt_tasks>)
target_link_libraries(npurt_tasks_shared PUBLIC npurt PRIVATE npurt_base npurt_text_libraries)
target_link_options(npurt_tasks_shared PRIVATE LINKER:--version-script=${exports})
target_include_directories(npurt_tasks_shared INTERFACE include)
set_target_properties(npurt_tasks_shared PROPERTIES OUTPUT_NAME npurt_tasks SOVERSION 1
                      VERSION 1.${PROJECT_VERSION} LINK_DEPENDS ${exports})
