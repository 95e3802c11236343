file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
add_library(octile_python MODULE ${sources})
target_include_directories(octile_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(octile_python PRIVATE octile nlohmann_json::nlohmann_json)

# `cmake --install BUILD --component python --prefix DIR` lays the package out as a wheel has it.
set_target_properties(octile_python PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(octile_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS octile octile_python octile_cli
        LIBRARY DESTINATION octile/lib COMPONENT python EXCLUDE_FROM_ALL
        RUNTIME DESTINATION octile/bin COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY octile DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
        PATTERN __pycache__ EXCLUDE)
