# CPack's settings. per_generator.cmake holds those in which the archive and the Debian package differ.
set(CPACK_PACKAGE_NAME npurt)
if(NOT NPURT_IMPORTER)
  set(CPACK_PACKAGE_NAME npurt-trimmed)
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS npurt)
  set(CPACK_DEBIAN_PACKAGE_REPLACES npurt)
endif()
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME ${CPACK_PACKAGE_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The npurt authors")
set(CPACK_PACKAGE_DESCRIPTION "The C library, its headers, the commands and examples.")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/per_generator.cmake)
set(CPACK_NPURT_MISSING_LICENCES ${NPURT_MISSING_LICENCES})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
file(GENERATE OUTPUT shlibs CONTENT "libnpurt $<TARGET_PROPERTY:npurt,SOVERSION> npurt (>= ${PROJECT_VERSION})\n")
file(GENERATE OUTPUT triggers CONTENT "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs ${CMAKE_CURRENT_BINARY_DIR}/triggers)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
endif()

# The versions that were built against: dpkg-shlibdeps cannot work them out for another architecture.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE glibc ERROR_QUIET)
string(REGEX MATCH "[0-9.]+" glibc "${glibc}")
string(REGEX MATCH "[0-9]+" fmt_major ${fmt_VERSION})
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libc6 (>= ${glibc}), libgcc-s1, libstdc++6, libfmt${fmt_major} (>= ${fmt_VERSION}), libtbb12 (>= ${TBB_VERSION})")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  string(REGEX MATCH "[0-9]+" gcc_major ${CMAKE_CXX_COMPILER_VERSION})
  string(REPLACE "libstdc++6" "libstdc++6 (>= ${gcc_major})" CPACK_DEBIAN_PACKAGE_DEPENDS ${CPACK_DEBIAN_PACKAGE_DEPENDS})
endif()

include(CPack)
# Without this file there is no target package_source. `git archive` packs the source.
file(REMOVE ${CPACK_SOURCE_OUTPUT_CONFIG_FILE})
