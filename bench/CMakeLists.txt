find_package(CLI11 REQUIRED)

add_executable(convert_bench convert_bench.cc)
target_link_libraries(convert_bench PRIVATE npurt_formats CLI11::CLI11)

add_executable(fma_peak fma_peak.cc)
target_include_directories(fma_peak PRIVATE .)
target_link_libraries(fma_peak PRIVATE npurt_base CLI11::CLI11)

add_executable(c_call c_call.cc)
target_link_libraries(c_call PRIVATE npurt fmt::fmt)
