# What a distribution of npurt has to bring along: shared libraries and licences.

# Besides the C and C++ runtimes. Of Highway and FlatBuffers, an optimised build uses only the headers.
set(NPURT_SHARED_DEPENDENCIES "")
set(NPURT_STATIC_DEPENDENCIES "")
foreach(library ${NPURT_THREAD_LIBRARIES} fmt::fmt archive::minizip archive::z)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    list(APPEND NPURT_SHARED_DEPENDENCIES ${library})
  else()
    list(APPEND NPURT_STATIC_DEPENDENCIES ${library})
  endif()
endforeach()

# npurt_find_sonames(<prefix> <library>...)
#
# Lists the shared ones' files in <prefix>_LIBRARIES, and their sonames in <prefix>_SONAMES.
function(npurt_find_sonames prefix)
  set(files "")
  set(sonames "")
  foreach(library ${ARGN})
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers ERROR_QUIET)
    if(headers MATCHES "SONAME +([^\n]+)")
      list(APPEND sonames ${CMAKE_MATCH_1})
      file(REAL_PATH ${library} library)
      list(APPEND files ${library})
    endif()
  endforeach()
  set(${prefix}_LIBRARIES ${files} PARENT_SCOPE)
  set(${prefix}_SONAMES ${sonames} PARENT_SCOPE)
endfunction()

# libsndfile's codecs, which differ from system to system.
execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${NPURT_SOUND_LIBRARY} OUTPUT_VARIABLE headers ERROR_QUIET)
string(REGEX MATCHALL "lib(FLAC|mp3lame|mpg123|ogg|opus|vorbis|vorbisenc)[.]so[.0-9]*" codecs "${headers}")
get_filename_component(sound_folder ${NPURT_SOUND_LIBRARY} DIRECTORY)
list(TRANSFORM codecs PREPEND ${sound_folder}/)
set(NPURT_SOUND_PACKAGES libflac-dev libogg-dev libopus-dev libsndfile1-dev libvorbis-dev)
if(codecs MATCHES libmpg123)
  list(APPEND NPURT_SOUND_PACKAGES libmp3lame0 libmpg123-0)
endif()

# Those of the commands alone, and those of libnpurt_tasks.
npurt_find_sonames(NPURT_COMMAND ${NPURT_PICTURE_LIBRARIES} ${NPURT_SOUND_LIBRARY} ${codecs})
npurt_find_sonames(NPURT_TASKS ${NPURT_TEXT_LIBRARIES})

# npurt_install_licences(<folder> <component> [<Debian package>...])
#
# Installs the notices of the libraries in use and of any further packages, with the licences that they refer
# to. They are the system's, and so those of the versions that were built in.
function(npurt_install_licences folder component)
  set(missing "")
  foreach(package libcli11-dev libeigen3-dev libexif-dev libflatbuffers-dev libfmt-dev libhwy-dev libjpeg-dev
                  libminizip-dev libpcre2-dev libpng-dev libprotozero-dev libtbb-dev libutf8proc-dev libxxhash-dev
                  nlohmann-json3-dev zlib1g-dev ${NPURT_SOUND_PACKAGES} ${ARGN})
    set(notice /usr/share/doc/${package}/copyright)
    if(NOT EXISTS ${notice})
      list(APPEND missing ${notice})
    endif()
    string(REGEX REPLACE "^lib|3?-dev$" "" name ${package})
    install(FILES ${notice} DESTINATION ${folder} RENAME ${name}.txt COMPONENT ${component} OPTIONAL)
  endforeach()
  foreach(licence Apache-2.0 CC0-1.0 LGPL-2 LGPL-2.1 MPL-2.0)
    install(FILES /usr/share/common-licenses/${licence} DESTINATION ${folder} COMPONENT ${component} OPTIONAL)
  endforeach()
  set(NPURT_MISSING_LICENCES ${missing} PARENT_SCOPE)
endfunction()
