find_package(GTest REQUIRED)

add_library(octile_test_options INTERFACE)
target_include_directories(octile_test_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(octile_test_options INTERFACE octile octile_bench GTest::gmock
                                                    nlohmann_json::nlohmann_json)

file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(octile_test_support OBJECT ${support_sources})
target_link_libraries(octile_test_support PRIVATE octile_test_options)
octile_precompile(octile_test_support <gmock/gmock.h>)

# Optimising test bodies costs more time than it saves; the references are what runs long.
add_compile_options(-O0)

# Tests in *_device_test.cpp run twice: on the interpreter, and on the GPU in octile_gpu_tests.
# Those in *_gpu_test.cpp run on the GPU alone, and the rest need none.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *_device_test.cpp)
file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS *_gpu_test.cpp)
list(FILTER cpu_sources EXCLUDE REGEX "_(gpu|device)_test.cpp$")
if(OCTILE_SANITIZE_THREADS)
  list(FILTER cpu_sources INCLUDE REGEX "/(cache|cuda|fast_kernel|parallel|tuner)_test.cpp$")
  list(FILTER device_sources INCLUDE REGEX "/(plain_.*|rounding|threads)_device_test.cpp$")
endif()

add_library(octile_device_tests OBJECT ${device_sources})
target_link_libraries(octile_device_tests PRIVATE octile_test_options)
octile_precompile(octile_device_tests <gmock/gmock.h>)

function(octile_tests name device)
  add_library(${name}_device OBJECT chosen_device.cpp)
  target_compile_definitions(${name}_device PRIVATE OCTILE_DEVICE_UNDER_TEST="${device}")
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${name}_device octile_device_tests octile_test_support
                                        octile_test_options GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

octile_tests(octile_tests cpu ${cpu_sources})
octile_precompile(octile_tests <gmock/gmock.h>)
find_package(TBB REQUIRED)
target_link_libraries(octile_tests PRIVATE TBB::tbb ${HIGHWAY_LIBRARY})
octile_tests(octile_gpu_tests cuda ${gpu_sources})
set_tests_properties(octile_gpu_tests PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME runtime_layering COMMAND Python3::Interpreter -B -m unittest test_layering
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/runtime)

add_subdirectory(cli)
add_subdirectory(families)
add_subdirectory(fuzz)
add_subdirectory(python)
add_subdirectory(release)

foreach(fake fake_driver fake_nccl)
  add_library(octile_${fake} SHARED fake_driver/${fake}.cpp)
  set_target_properties(octile_${fake} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(octile_${fake} PRIVATE ${PROJECT_SOURCE_DIR}
                             $<TARGET_PROPERTY:octile,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
add_dependencies(octile_fake_driver octile_fake_nccl)
target_link_libraries(octile_tests PRIVATE octile_fake_driver)
set_source_files_properties(runtime/device/cuda_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            OCTILE_FAKE_DRIVER="$<TARGET_FILE_NAME:octile_fake_driver>")

find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  set_source_files_properties(runtime/device/declarations_test.cpp PROPERTIES COMPILE_OPTIONS
                              "-idirafter;${CUDA_HEADERS}")
endif()
