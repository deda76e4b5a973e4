# One libFuzzer program for each reader. Only scripts/build_sanitized.sh's compiler and flags can link them.
add_library(fuzz_parts STATIC exercise.cc mutations.cc)
target_include_directories(fuzz_parts PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_parts PUBLIC npurt_runtime)

add_custom_target(fuzzers)
foreach(reader fb gguf npy onnx safetensors state template tflite tokenizer)
  add_executable(${reader}_fuzzer ${reader}_fuzzer.cc)
  target_link_libraries(${reader}_fuzzer PRIVATE fuzz_parts)
  target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${reader}_fuzzer)
endforeach()

target_include_directories(fb_fuzzer SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/runtime/generated)
target_link_libraries(template_fuzzer PRIVATE npurt_tasks)
target_link_libraries(tokenizer_fuzzer PRIVATE npurt_tasks)
target_sources(npy_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/apps/npy.cc)
target_include_directories(npy_fuzzer PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(state_fuzzer
                           PRIVATE NPURT_STATE_MODEL="${PROJECT_SOURCE_DIR}/tests/runtime/golden/state_1/model.fb")
