# CPack reads this before it makes each package.
if(CPACK_NPURT_MISSING_LICENCES)
  message(FATAL_ERROR "A package must hold its libraries' licences, and these are missing; package on Debian or "
                      "Ubuntu: ${CPACK_NPURT_MISSING_LICENCES}")
endif()

if(NOT CPACK_GENERATOR STREQUAL "DEB")
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "${build_folder}" npurt carried /)
endif()
