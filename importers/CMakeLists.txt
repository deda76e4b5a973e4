find_package(FlatBuffers REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
# Little of these two is used, so they are linked in, and the library needs no further one at run time.
foreach(library minizip z)
  find_library(NPURT_ARCHIVE_${library} lib${library}.a REQUIRED)
  add_library(archive::${library} STATIC IMPORTED GLOBAL)
  set_target_properties(archive::${library} PROPERTIES IMPORTED_LOCATION ${NPURT_ARCHIVE_${library}})
endforeach()
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h REQUIRED)

# The JSON library is slow to compile, so it stays out of its neighbours' unit.
set_source_files_properties(json.cc PROPERTIES COMPILE_OPTIONS -Os)
npurt_layer(importers USES graph LINKS flatbuffers::flatbuffers nlohmann_json::nlohmann_json
            archive::minizip archive::z
            COLD hub onnx/lowerings onnx/ml tflite
            JOINED hub/architectures hub/gguf onnx/lowerings/attention tflite/lowerings)
target_include_directories(npurt_importers SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR} ${MINIZIP_INCLUDE_DIR})
npurt_schema(importers tflite/tflite.fbs)
# FlexBuffers would link a locale for reading numbers from text, which npurt never asks of it. Debian's library
# has that only as code that cannot go into a shared one.
target_compile_definitions(npurt_importers PRIVATE FLATBUFFERS_LOCALE_INDEPENDENT=0)
