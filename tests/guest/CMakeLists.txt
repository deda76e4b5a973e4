# The library as a guest in another program.
file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_executable(guest_test ${sources})
target_link_libraries(guest_test PRIVATE test_main test_settings test_cases TBB::tbb)
add_test(NAME guest COMMAND guest_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(guest PROPERTIES LABELS layer)
add_dependencies(layer_tests guest_test)

add_executable(allocation_sweep allocation_sweep.cc allocation_faults.cc)
target_include_directories(allocation_sweep PRIVATE ${PROJECT_BINARY_DIR}/layers/runtime)
target_link_libraries(allocation_sweep PRIVATE npurt test_settings ${CMAKE_DL_LIBS})
add_dependencies(layer_tests allocation_sweep)

# Some of the allocations of each model. scripts/sweep_allocations.sh tries them all, on more models.
set(models ${CMAKE_CURRENT_SOURCE_DIR}/models)
add_test(NAME failed_allocations COMMAND allocation_sweep stride=13 ${models}/net.onnx ${models}/custom.onnx
         ${PROJECT_SOURCE_DIR}/tests/runtime/golden/custom_1/model.fb state=total=sum,past=present ${models}/stream.onnx)
