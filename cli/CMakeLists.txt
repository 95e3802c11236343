find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(octile_cli ${sources})
set_target_properties(octile_cli PROPERTIES OUTPUT_NAME octile)
target_include_directories(octile_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(octile_cli PRIVATE OCTILE_VERSION="${PROJECT_VERSION}")
target_link_libraries(octile_cli PRIVATE octile octile_bench CLI11::CLI11 nlohmann_json::nlohmann_json)
# Where the built command finds the Python package; see python_worker.cpp.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python-source SYMBOLIC)
octile_precompile(octile_cli <nlohmann/json.hpp>)
# Nothing here runs long, and optimising CLI11 takes longer than building the rest.
target_compile_options(octile_cli PRIVATE -O0)
