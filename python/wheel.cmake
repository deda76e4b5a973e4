# What pip puts into the wheel beside python/npurt: the module, the devices, and the libraries that they need.
include(${PROJECT_SOURCE_DIR}/packaging/dependencies.cmake)
find_program(PATCHELF patchelf REQUIRED)

set(binaries npurt_python)
if(TARGET npurt_cuda)
  list(APPEND binaries npurt_cuda)
endif()
add_custom_target(wheel_parts DEPENDS ${binaries})
set_target_properties(${binaries} PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS ${binaries} LIBRARY DESTINATION npurt COMPONENT python)

function(npurt_patch file)
  list(JOIN ARGN " " flags)
  install(CODE "execute_process(COMMAND \"${PATCHELF}\" ${flags} \"\${CMAKE_INSTALL_PREFIX}/npurt/${file}\"
                                COMMAND_ERROR_IS_FATAL ANY)" COMPONENT python)
endfunction()

# Each gets a name of its own. Other packages carry other releases of oneTBB, and under one name a process
# would have only the first that it imports.
foreach(library ${NPURT_SHARED_DEPENDENCIES})
  get_target_property(type ${library} TYPE)
  if(NOT type STREQUAL SHARED_LIBRARY)
    continue()
  endif()
  set(soname $<TARGET_SONAME_FILE_NAME:${library}>)
  install(CODE "file(COPY_FILE \"$<TARGET_FILE:${library}>\" \"\${CMAKE_INSTALL_PREFIX}/npurt/npurt-${soname}\")"
          COMPONENT python)
  npurt_patch(npurt-${soname} --set-soname npurt-${soname})
  foreach(binary ${binaries})
    npurt_patch($<TARGET_FILE_NAME:${binary}> --replace-needed ${soname} npurt-${soname})
  endforeach()
endforeach()

set(licences ${SKBUILD_METADATA_DIR}/licenses/third_party)
npurt_install_licences(${licences} python)
file(GLOB notice ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notice} DESTINATION ${licences} RENAME nanobind.txt COMPONENT python)
