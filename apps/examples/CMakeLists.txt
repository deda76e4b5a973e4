# The examples as a project of their own, which finds an installed npurt:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/opt/npurt && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(npurt_examples C CXX)

find_package(npurt REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE npurt::npurt)

add_executable(classify_static classify.c)
target_link_libraries(classify_static PRIVATE npurt::static)

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE npurt::tasks)

add_executable(chat_static chat.c)
target_link_libraries(chat_static PRIVATE npurt::tasks_static)

# A model that no converter has touched: dense.json becomes dense.fb.
find_program(FLATC flatc)
if(FLATC)
  set(json ${CMAKE_CURRENT_SOURCE_DIR}/dense.json)
  add_custom_command(OUTPUT dense.fb COMMAND ${FLATC} --binary ${npurt_SCHEMA} ${json} DEPENDS ${json} VERBATIM)
  add_custom_target(dense_model ALL DEPENDS dense.fb)
else()
  message(STATUS "dense.fb is left out: it needs flatc")
endif()
