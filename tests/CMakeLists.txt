find_package(doctest REQUIRED)

add_library(test_main OBJECT main.cc)
target_link_libraries(test_main PUBLIC doctest::doctest)

add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(test_settings INTERFACE -O0)
target_compile_definitions(test_settings INTERFACE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Builds graphs and checks their results, for the tests of several layers.
set(case_sources fusion/rewrite_case.cc runtime/model_case.cc runtime/small_nets.cc runtime/traced_graph.cc)
list(TRANSFORM case_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(test_cases STATIC ${case_sources})
target_link_libraries(test_cases PUBLIC npurt_runtime PRIVATE test_settings doctest::doctest)

# One test program for each layer, from the folder of the same name.
add_custom_target(layer_tests)
function(npurt_layer_test layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  list(REMOVE_ITEM sources ${case_sources})
  add_executable(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE test_main test_settings npurt_${layer} ${ARGN})
  add_test(NAME ${layer} COMMAND ${layer}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${layer} PROPERTIES LABELS layer)
  add_dependencies(layer_tests ${layer}_test)
endfunction()

npurt_layer_test(base TBB::tbb)
npurt_layer_test(formats TBB::tbb)
npurt_layer_test(graph)
npurt_layer_test(importers)
add_subdirectory(onnx)
npurt_layer_test(fusion test_cases)
npurt_layer_test(backends test_cases)
npurt_layer_test(runtime test_cases TBB::tbb)
# For runtime/held_memory.cc.
target_link_options(runtime_test PRIVATE LINKER:--wrap=aligned_alloc,--wrap=mmap,--wrap=munmap)
target_include_directories(runtime_test SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/runtime/generated)
add_subdirectory(apps)
add_subdirectory(device)
add_subdirectory(python)
add_subdirectory(guest)
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
