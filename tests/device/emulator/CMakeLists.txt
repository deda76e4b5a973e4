# The device "emulated": the CUDA device's own sources, with its kernels compiled for the host and their threads
# run in turn. It shows wrong arithmetic and indices, but no race and no time.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/cuda/*.cu)
list(FILTER kernels EXCLUDE REGEX "/launch_kernel\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
                            "-O1;-w;-fno-strict-aliasing;-include;${CMAKE_CURRENT_SOURCE_DIR}/cuda_language.h")
npurt_device(emulated ${PROJECT_SOURCE_DIR}/backends/cuda/cuda_device.cc ${kernels}
             cuda_runtime.cc libraries.cc threads.cc)
target_include_directories(npurt_emulated BEFORE PRIVATE headers ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(npurt_emulated PRIVATE npurt_cuda_parts)
target_link_options(npurt_emulated PRIVATE LINKER:--no-undefined)

add_dependencies(device_test npurt_emulated)
add_test(NAME device_emulated COMMAND device_test)
set_tests_properties(device_emulated PROPERTIES ENVIRONMENT "NPURT_TEST_DEVICE=emulated;NPURT_CUDA_SPECIALISE=never")
