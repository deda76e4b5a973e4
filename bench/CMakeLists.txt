find_package(CLI11 REQUIRED)

add_executable(convert_bench convert_bench.cc)
target_link_libraries(convert_bench PRIVATE npurt_formats CLI11::CLI11)
