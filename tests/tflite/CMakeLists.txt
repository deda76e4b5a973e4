# TFLite models, run through the commands: a test tflite_NAME for each NAME_test.py.
find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script ${scripts})
  get_filename_component(module ${script} NAME_WE)
  string(REGEX REPLACE "(.*)_test" "tflite_\\1" name ${module})
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider ${script})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "No module named '?(pytest|ai_edge_litert|flatbuffers)"
                       ENVIRONMENT NPURT_BUILD=${PROJECT_BINARY_DIR})
endforeach()
