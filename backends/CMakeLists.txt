npurt_layer(backends USES fusion)

# The vector functions are long chains of dependent instructions. The processor's window holds too few of
# them to fill its pipes unless the compiler interleaves them, which GCC does on x86 only when asked.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(cpu/simd/chain.cc cpu/simd/running_softmax.cc
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()
