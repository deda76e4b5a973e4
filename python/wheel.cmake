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
set(files ${NPURT_COMMAND_LIBRARIES} ${NPURT_TASKS_LIBRARIES})
set(sonames ${NPURT_COMMAND_SONAMES} ${NPURT_TASKS_SONAMES})
foreach(library ${NPURT_SHARED_DEPENDENCIES})
  list(APPEND files $<TARGET_FILE:${library}>)
  list(APPEND sonames $<TARGET_SONAME_FILE_NAME:${library}>)
endforeach()
set(renamings "")
foreach(soname ${sonames})
  list(APPEND renamings --replace-needed ${soname} npurt-${soname})
endforeach()
foreach(file soname IN ZIP_LISTS files sonames)
  install(CODE "file(COPY_FILE \"${file}\" \"\${CMAKE_INSTALL_PREFIX}/npurt/npurt-${soname}\")" COMPONENT python)
  npurt_patch(npurt-${soname} --set-soname npurt-${soname})
  # libpng needs zlib.
  npurt_patch(npurt-${soname} ${renamings})
  npurt_patch(npurt-${soname} --set-rpath $ORIGIN)
endforeach()
foreach(binary ${binaries})
  npurt_patch($<TARGET_FILE_NAME:${binary}> ${renamings})
endforeach()

set(licences ${SKBUILD_METADATA_DIR}/licenses/third_party)
npurt_install_licences(${licences} python)
file(GLOB notice ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notice} DESTINATION ${licences} RENAME nanobind.txt COMPONENT python)
