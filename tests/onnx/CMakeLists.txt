# ONNX models, run through the commands. A script is skipped where its packages or its data are missing.
find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(WARNING "Without Python, no ONNX model is tested")
  return()
endif()

function(npurt_onnx_test name script)
  add_test(NAME onnx_${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(onnx_${name} PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT NPURT_BUILD=${PROJECT_BINARY_DIR})
endfunction()

npurt_onnx_test(node_tests node_tests.py)
npurt_onnx_test(node_tests_reference node_tests.py --mode reference)
npurt_onnx_test(shared_cases shared_cases.py)
npurt_onnx_test(meanings meanings_test.py)
npurt_onnx_test(nn nn_test.py)
npurt_onnx_test(decoder_ops decoder_ops_test.py)
npurt_onnx_test(integer integer_test.py Integer)
npurt_onnx_test(files files_test.py)
npurt_onnx_test(limits limits_test.py)
npurt_onnx_test(scaled_weights scaled_weights_test.py)
