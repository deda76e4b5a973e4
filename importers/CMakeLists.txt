find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

npurt_layer(importers USES graph COLD onnx/lowerings JOINED onnx/lowerings/attention)
target_include_directories(npurt_importers SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
