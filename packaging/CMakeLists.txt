# The SDK: what `cmake --install` writes, and the archive and Debian package that CPack makes of it.
# Every path in it is relative, so it can be moved.
include(CMakePackageConfigHelpers)
include(dependencies.cmake)
include(static_library.cmake)

set(share ${CMAKE_INSTALL_DATADIR}/npurt)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/npurt)
# Apart from the others, so that the host's own libraries are never looked up among them.
set(carried_folder ${CMAKE_INSTALL_LIBDIR}/npurt)

get_directory_property(commands DIRECTORY ../apps BUILDSYSTEM_TARGETS)
list(FILTER commands INCLUDE REGEX "^npu-")
if(NOT NPURT_IMPORTER)
  list(REMOVE_ITEM commands npu-convert)
endif()
set(libraries npurt npurt_tasks_shared)
if(TARGET npurt_cuda)
  list(APPEND libraries npurt_cuda)
endif()
add_custom_target(sdk)
add_dependencies(sdk ${commands} ${libraries} npurt_static npurt_tasks_static)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(${commands} PROPERTIES
                      INSTALL_RPATH "$ORIGIN/${bin_to_lib}/npurt;$ORIGIN/${bin_to_lib}/npurt-commands")
# libpng has no run path, and finds the zlib beside it only through a path of the older kind, which it inherits.
foreach(command ${commands})
  target_link_options(${command} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH $ORIGIN/npurt)
set_target_properties(npurt_tasks_shared PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/npurt")
# CMake would otherwise keep room for the path with empty entries, which stand for the working directory.
set_target_properties(${commands} ${libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS ${commands} ${libraries} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES ${static_libraries} TYPE LIB)
install(DIRECTORY ../runtime/include/ ../tasks/include/ TYPE INCLUDE)

# By soname, since the archive has no other name for them and Debian has one only in its -dev packages.
set(static_needs "")
foreach(library ${NPURT_SHARED_DEPENDENCIES})
  string(APPEND static_needs "-l:$<TARGET_SONAME_FILE_NAME:${library}> ")
endforeach()
string(APPEND static_needs "-lstdc++ -lm -ldl -lpthread -Wl,-z,nodelete")
list(TRANSFORM NPURT_TASKS_SONAMES PREPEND -l: OUTPUT_VARIABLE text_needs)
list(JOIN text_needs " " text_needs)

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH lib_to_share ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_DATADIR}/npurt)
function(npurt_install_template name folder)
  file(READ ${name}.in text)
  string(CONFIGURE "${text}" text @ONLY)
  file(GENERATE OUTPUT ${name} CONTENT "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.in)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${folder})
endfunction()
foreach(package npurt npurt-static npurt-tasks npurt-tasks-static)
  npurt_install_template(${package}.pc ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
npurt_install_template(npurt-config.cmake ${cmake_folder})
write_basic_package_version_file(npurt-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/npurt-config-version.cmake DESTINATION ${cmake_folder})

install(FILES ../models/npurt.fbs DESTINATION ${share})
install(DIRECTORY ../apps/examples ../models/sample DESTINATION ${share} USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ../docs TYPE DOC)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE NOTICE TYPE DOC)
npurt_install_licences(${CMAKE_INSTALL_DOCDIR}/licences Unspecified)

# Only the archive asks for this component.
install(IMPORTED_RUNTIME_ARTIFACTS ${NPURT_SHARED_DEPENDENCIES}
        LIBRARY DESTINATION ${carried_folder} COMPONENT carried EXCLUDE_FROM_ALL)
foreach(library soname IN ZIP_LISTS NPURT_TASKS_LIBRARIES NPURT_TASKS_SONAMES)
  install(FILES ${library} DESTINATION ${carried_folder} RENAME ${soname} COMPONENT carried EXCLUDE_FROM_ALL)
endforeach()
# In a folder of their own, as a user's program searches the other one, and may have its own zlib or libpng.
foreach(library soname IN ZIP_LISTS NPURT_COMMAND_LIBRARIES NPURT_COMMAND_SONAMES)
  install(FILES ${library} DESTINATION ${carried_folder}-commands RENAME ${soname} COMPONENT carried EXCLUDE_FROM_ALL)
endforeach()

include(packages.cmake)
