file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(octile_bench STATIC ${sources})
target_include_directories(octile_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(octile_bench PUBLIC octile PRIVATE nlohmann_json::nlohmann_json)
