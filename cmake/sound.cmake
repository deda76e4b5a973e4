# The library with which npu-transcribe reads sound: the target npurt_sound, and its file in NPURT_SOUND_LIBRARY.
# Neither libnpurt nor libnpurt_tasks uses it.
find_path(SNDFILE_INCLUDE_DIR sndfile.h REQUIRED)
find_library(NPURT_SOUND_LIBRARY sndfile REQUIRED)

add_library(npurt_sound INTERFACE)
target_include_directories(npurt_sound SYSTEM INTERFACE ${SNDFILE_INCLUDE_DIR})
target_link_libraries(npurt_sound INTERFACE ${NPURT_SOUND_LIBRARY})
