# The commands, run as a user runs them. Each file is skipped where Python lacks tests/requirements.txt.
find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(WARNING "Without Python, the commands are not tested")
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script ${scripts})
  get_filename_component(module ${script} NAME_WE)
  string(REPLACE "_test" "" name ${module})
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest -v ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT NPURT_BUILD=${PROJECT_BINARY_DIR})
endforeach()
