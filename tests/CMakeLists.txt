find_package(GTest REQUIRED)
include(GoogleTest)

function(octile_tests name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE octile GTest::gmock GTest::gtest_main
                                        nlohmann_json::nlohmann_json)
  # Optimising test bodies costs more time than it saves; the references are what runs long.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(octile_test_support OBJECT ${support_sources})
target_include_directories(octile_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(octile_test_support PUBLIC octile GTest::gtest)

# Tests in *_device_test.cpp run twice: on the interpreter, and on the GPU in octile_gpu_tests.
# Those in *_gpu_test.cpp run on the GPU alone, and the rest need none.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *_device_test.cpp)
file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS *_gpu_test.cpp)
list(FILTER cpu_sources EXCLUDE REGEX "_gpu_test.cpp$")

octile_tests(octile_tests ${cpu_sources})
target_link_libraries(octile_tests PRIVATE octile_test_support)
add_test(NAME octile_tests COMMAND octile_tests)
