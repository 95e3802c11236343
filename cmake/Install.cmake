# What `cmake --install` gives C++ users: the library, its headers, the command and a CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Octile)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE library_from_command)
set_property(TARGET octile_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${library_from_command})

install(TARGETS octile EXPORT OctileTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS octile_cli)
install(EXPORT OctileTargets NAMESPACE Octile:: DESTINATION ${package_folder})

write_basic_package_version_file(OctileConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/OctileConfig.cmake.in OctileConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/OctileConfig.cmake
              ${PROJECT_BINARY_DIR}/OctileConfigVersion.cmake DESTINATION ${package_folder})

include(${CMAKE_CURRENT_LIST_DIR}/MovedHeaders.cmake)
set(forwarding_folder ${PROJECT_BINARY_DIR}/include/moved)
write_forwarding_headers(${forwarding_folder})
target_include_directories(octile INTERFACE $<BUILD_INTERFACE:${forwarding_folder}>)
install(DIRECTORY ${forwarding_folder}/ TYPE INCLUDE MESSAGE_NEVER)

install(CODE "include([[${CMAKE_CURRENT_LIST_DIR}/InstallHeaders.cmake]])
              install_headers([[${PROJECT_SOURCE_DIR}]] [[${PROJECT_BINARY_DIR}/internal_headers]]
                              [[${CMAKE_INSTALL_INCLUDEDIR}]])")
