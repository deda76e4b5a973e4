# Devices with memory of their own. These tests run on the device "test", which the host plays, or on the one that
# NPURT_TEST_DEVICE names; bench/gpu.py runs them on a GPU.
npurt_device(test library/fenced_memory.cc library/simulator.cc library/test_device.cc)

file(GLOB cases CONFIGURE_DEPENDS *_test.cc)
list(FILTER cases EXCLUDE REGEX "/specialiser_test\\.cc$")
add_executable(device_test device_case.cc ${cases})
target_link_libraries(device_test PRIVATE test_main test_settings test_cases)
add_test(NAME device COMMAND device_test)
set_tests_properties(device PROPERTIES LABELS layer)
add_dependencies(layer_tests device_test)

# A GPU takes longer to start than a node test to run, so they share a process.
add_executable(check_folders check_folders.cc)
target_link_libraries(check_folders PRIVATE npurt_apps)

foreach(program device_test runtime_test check_folders)
  add_dependencies(${program} npurt_test)
endforeach()

find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND)
  npurt_onnx_test(node_tests_device ../onnx/node_tests.py --device test)
  npurt_onnx_test(shared_cases_device ../onnx/shared_cases.py --device test)
endif()

if(TARGET npurt_cuda AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(emulator)
endif()
if(TARGET npurt_cuda)
  add_executable(cuda_test specialiser_test.cc)
  target_link_libraries(cuda_test PRIVATE test_main test_settings npurt_cuda_parts npurt_cuda_kernels)
  add_test(NAME cuda COMMAND cuda_test)
  set_tests_properties(cuda PROPERTIES ENVIRONMENT_MODIFICATION
                       LD_LIBRARY_PATH=path_list_append:${CUDNN_INCLUDE_DIR}/../lib)
endif()
