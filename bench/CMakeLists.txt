file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/torch_ops.cpp$")
add_library(octile_bench STATIC ${sources})
target_include_directories(octile_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(octile_bench PUBLIC octile PRIVATE nlohmann_json::nlohmann_json)
octile_precompile(octile_bench)

add_library(octile_torch_ops MODULE torch_ops.cpp ../examples/custom_mask.cpp)
target_link_libraries(octile_torch_ops PRIVATE octile)
