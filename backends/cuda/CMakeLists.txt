# libnpurt_cuda.so, where there is a CUDA toolkit with cuDNN's headers. It holds the CUDA runtime, and opens
# cuBLASLt, cuDNN and NVRTC as it needs them.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for each generation, or the driver would compile before the first result. It does compile
    # 9.0's PTX for any other, such as 11.0.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90 100-real 120-real)
  endif()
  enable_language(CUDA)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
if(NOT CUDNN_INCLUDE_DIR OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(STATUS "The device 'cuda' is left out: it needs the CUDA toolkit, 12.8 or later, and cuDNN 9's headers")
  return()
endif()

# NVRTC is given the machine's headers as text.
set(embedded "")
foreach(header simt/operations.h simt/machine.h simt/arithmetic.h simt/memory_access.h simt/thread.h cuda/vm/combine.h
               cuda/gpu/intrinsics.h)
  file(READ ../${header} text)
  string(APPEND embedded "Header{\"backends/${header}\", R\"header(${text})header\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../${header})
endforeach()
file(CONFIGURE OUTPUT embedded_headers.inc CONTENT "@embedded@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/cuda_device\\.cc$")
add_library(npurt_cuda_parts STATIC ${sources})
target_include_directories(npurt_cuda_parts PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(npurt_cuda_parts SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CUDNN_INCLUDE_DIR})
target_link_libraries(npurt_cuda_parts PUBLIC npurt_backends)
string(REGEX MATCHALL "[0-9]+" capabilities "${CMAKE_CUDA_ARCHITECTURES}")
list(JOIN capabilities "," capabilities)
set_source_files_properties(gpu_choice.cc PROPERTIES COMPILE_DEFINITIONS "NPURT_CUDA_CAPABILITIES=${capabilities}")

npurt_device(cuda cuda_device.cc)
target_link_libraries(npurt_cuda PRIVATE npurt_cuda_parts npurt_cuda_kernels)
install(TARGETS npurt_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} OPTIONAL)

# nvcc takes none of the host compiler's options. Without contraction it rounds as the CPU does, and as NVRTC.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
add_library(npurt_cuda_kernels STATIC ${kernels})
set_target_properties(npurt_cuda_kernels PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                                                    COMPILE_OPTIONS --fmad=false)
target_include_directories(npurt_cuda_kernels PRIVATE ${PROJECT_BINARY_DIR}/layers/backends
                                                      ${PROJECT_BINARY_DIR}/layers/graph)
find_library(CUDART_LIBRARY cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}/../lib REQUIRED)
set_target_properties(npurt_cuda_kernels PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(npurt_cuda_kernels PUBLIC ${CUDART_LIBRARY} ${CMAKE_DL_LIBS})
