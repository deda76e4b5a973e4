find_package(CLI11 REQUIRED)

add_executable(convert_bench cpu/convert_bench.cc)
target_link_libraries(convert_bench PRIVATE npurt_formats CLI11::CLI11)

add_library(bench_peak STATIC cpu/peak.cc)
target_include_directories(bench_peak PUBLIC .)
target_link_libraries(bench_peak PUBLIC npurt_base)

add_executable(fma_peak cpu/fma_peak.cc)
target_link_libraries(fma_peak PRIVATE bench_peak CLI11::CLI11)

add_executable(micro_kernel_bench cpu/micro_kernel_bench.cc ../tests/backends/micro_kernel_case.cc)
target_include_directories(micro_kernel_bench PRIVATE ../tests)
target_link_libraries(micro_kernel_bench PRIVATE bench_peak npurt_backends CLI11::CLI11)

add_executable(c_call cpu/c_call.cc)
target_link_libraries(c_call PRIVATE npurt fmt::fmt)

find_package(nlohmann_json REQUIRED)
add_executable(task_times cpu/task_times.cc)
set_source_files_properties(cpu/task_times.cc PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(task_times PRIVATE npurt_apps CLI11::CLI11 nlohmann_json::nlohmann_json)
