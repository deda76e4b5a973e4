# The Python package. An ordinary build leaves it in python/npurt, for PYTHONPATH; pip installs it.

# nanobind looks for "Python", and the tests for "Python3".
if(Python3_EXECUTABLE AND NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy QUIET)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  set(reason "The Python package needs Python 3.11 or later with its headers, nanobind 3 and NumPy 2")
  if(SKBUILD)
    message(FATAL_ERROR ${reason})
  endif()
  message(STATUS "${reason}, and is left out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/npurt)

# The whole runtime is linked in, as the module needs more than the C API.
file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
npurt_sources(sources ${sources})
nanobind_add_module(npurt_python NB_SUPPRESS_WARNINGS NOSTRIP NB_DOMAIN npurt ${sources})
target_link_libraries(npurt_python PRIVATE npurt_task_apps Python::NumPy)
target_link_options(npurt_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(npurt_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
# As one file, nanobind's own code compiles in a third of the time.
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(SKBUILD)
  include(wheel.cmake)
  return()
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/npurt npurt/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/npurt/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
# Through this, torch.compile finds its backend.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^npurt = ")
string(REPLACE "\"" "" backend "${backend}")
file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")
file(WRITE ${package}.dist-info/METADATA "Metadata-Version: 2.1\nName: npurt\nVersion: ${PROJECT_VERSION}\n")
# The runtime looks for devices in ../lib.
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${CMAKE_CURRENT_BINARY_DIR}/lib SYMBOLIC)
