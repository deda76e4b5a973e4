find_package(FlatBuffers REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set_source_files_properties(c_api/version.cc PROPERTIES COMPILE_DEFINITIONS NPURT_VERSION_TEXT="${PROJECT_VERSION}")
# Every weight is hashed at load, and xxHash is a quarter slower when compiled for size.
set_source_files_properties(file/model_file_checksum.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(file/xxh3_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_PRECOMPILE_HEADERS ON)
endif()
if(NOT NPURT_IMPORTER)
  set_source_files_properties(load.cc PROPERTIES COMPILE_DEFINITIONS NPURT_NO_IMPORTER)
endif()
npurt_layer(runtime USES backends importers LINKS flatbuffers::flatbuffers COLD file report)

npurt_schema(runtime ../models/npurt.fbs)
target_include_directories(npurt_runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

# The ABI only grows, so the soname's number stays 1 whatever the release's is.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
add_library(npurt SHARED $<TARGET_OBJECTS:npurt_runtime>)
target_link_libraries(npurt PRIVATE npurt_runtime)
# oneTBB's workers outlive the last session, so dlclose must not take their code away.
target_link_options(npurt PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
target_include_directories(npurt INTERFACE include)
set_target_properties(npurt PROPERTIES SOVERSION 1 VERSION 1.${PROJECT_VERSION} LINK_DEPENDS ${exports})
