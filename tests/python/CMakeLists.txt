# The Python package, from the build folder: a test python_NAME for each NAME_test.py.
if(NOT TARGET npurt_python)
  return()
endif()
get_directory_property(python DIRECTORY ${PROJECT_SOURCE_DIR}/python DEFINITION Python_EXECUTABLE)
set(NPURT_TEST_PYTHON "" CACHE STRING "Another interpreter of that version for these tests, such as one with PyTorch")
if(NPURT_TEST_PYTHON)
  set(python ${NPURT_TEST_PYTHON})
endif()

add_executable(text_driver text_driver.cc)
target_link_libraries(text_driver PRIVATE test_settings npurt_tasks)

file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script ${scripts})
  get_filename_component(module ${script} NAME_WE)
  string(REGEX REPLACE "(.*)_test" "python_\\1" name ${module})
  add_test(NAME ${name} COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider ${script})
  # pytest's status where a whole file is skipped.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5 LABELS python
                       ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;NPURT_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
