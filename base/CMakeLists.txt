set_source_files_properties(thread_pool.cc PROPERTIES COMPILE_DEFINITIONS NPURT_TBB=$<BOOL:${NPURT_TBB}>)
npurt_layer(base LINKS ${NPURT_THREAD_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_libraries(npurt_base PUBLIC fmt::fmt hwy::hwy)

# The instruction sets that base/isa.h chooses among.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(npurt_base PUBLIC -mssse3)
  target_compile_definitions(npurt_base PUBLIC HWY_DISABLE_PCLMUL_AES "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_AVX3_DL)")
else()
  target_compile_definitions(npurt_base PUBLIC HWY_COMPILE_ONLY_STATIC)
endif()
