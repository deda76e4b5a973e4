find_package(doctest REQUIRED)

add_library(test_main OBJECT main.cc)
target_link_libraries(test_main PUBLIC doctest::doctest)

# One test program for each layer, from the folder of the same name.
function(npurt_layer_test layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  add_executable(${layer}_test ${sources})
  target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${layer}_test PRIVATE -O0)
  target_compile_definitions(${layer}_test PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_link_libraries(${layer}_test PRIVATE test_main npurt_${layer} ${ARGN})
  add_test(NAME ${layer} COMMAND ${layer}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

npurt_layer_test(base TBB::tbb)
npurt_layer_test(formats TBB::tbb)
npurt_layer_test(graph)
npurt_layer_test(importers)
add_subdirectory(onnx)
npurt_layer_test(fusion)
npurt_layer_test(runtime)
