cmake_minimum_required(VERSION 3.25)
project(npurt VERSION 0.1.0 DESCRIPTION "An inference runtime for ONNX models" LANGUAGES C CXX)

option(NPURT_TESTS "Build the tests" ON)
option(NPURT_BENCH "Build the C++ benchmarks" OFF)
option(NPURT_PYTHON "Build the Python package, where Python has nanobind and NumPy" ON)

include(GNUInstallDirs)
include(cmake/build_settings.cmake)
include(cmake/layer.cmake)
include(cmake/trimming.cmake)
include(cmake/unity.cmake)

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(TBB REQUIRED)

add_subdirectory(base)
add_subdirectory(formats)
add_subdirectory(graph)
add_subdirectory(importers)
add_subdirectory(fusion)
add_subdirectory(backends)
add_subdirectory(runtime)
add_subdirectory(convert)
add_subdirectory(apps)

if(NOT SKBUILD)
  add_subdirectory(packaging)
endif()

if(NPURT_PYTHON AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(python)
endif()

if(NPURT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(NPURT_BENCH)
  add_subdirectory(bench)
endif()
