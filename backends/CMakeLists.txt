set_source_files_properties(make_backend.cc PROPERTIES COMPILE_DEFINITIONS
                            "NPURT_RELEASE=\"${PROJECT_VERSION}\";NPURT_LIBDIR=\"${CMAKE_INSTALL_LIBDIR}\"")
set_source_files_properties(cpu/cpu_backend.cc cpu/vm/simd/integer_maps.cc
                            PROPERTIES COMPILE_DEFINITIONS "${NPURT_OPS_DEFINITION}")

# The vector functions are long chains of dependent instructions. The processor's window holds too few of
# them to fill its pipes unless the compiler interleaves them, which GCC does on x86 only when asked.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(cpu/vm/simd/chain.cc cpu/vm/simd/softmax_rows.cc
                              cpu/attention/simd/row_softmax.cc
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  # A vector load of two fields that were just stored one by one waits until both have reached the cache.
  set_source_files_properties(cpu/vm/interpreter.cc PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
endif()

# On Arm it does so by default, and then loads a tile's operands so far ahead that it spills the sums.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(cpu/gemm/simd/blockwise_panels.cc cpu/gemm/simd/int8_panels.cc cpu/gemm/simd/widening_panels.cc
                              cpu/gemm/simd/gguf_panels.cc cpu/attention/simd/query_tile.cc
                              PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()

npurt_layer(backends USES fusion EXCEPT cuda)

# Highway's NEON code carries the attribute "+crypto", and the implicit constructors of structs of vectors do
# not, so it could not be inlined into them. The flag adds no instruction that is not asked for by name.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  target_compile_options(npurt_backends PRIVATE -march=armv8-a+crypto)
endif()

option(NPURT_CUDA "Build the device 'cuda' where the CUDA toolkit is found" ON)
if(NPURT_CUDA AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(cuda)
endif()
