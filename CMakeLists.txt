cmake_minimum_required(VERSION 3.25)
project(Octile VERSION 0.1.0 LANGUAGES C CXX)

option(OCTILE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OCTILE_SANITIZE "Build with AddressSanitizer and UBSan, and build the fuzzers" OFF)
option(OCTILE_SANITIZE_THREADS "Build with ThreadSanitizer, and only the threaded parts' tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Kernels record their source lines, which must not depend on where the tree is.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/= -fmacro-prefix-map=../=)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Precompile.cmake)
include(cmake/Layers.cmake)
if(OCTILE_SANITIZE OR OCTILE_SANITIZE_THREADS)
  include(cmake/Sanitize.cmake)
endif()

# Everything shares this one library, and so one copy of LLVM, whose symbols stay hidden.
add_library(octile SHARED)
add_library(Octile::octile ALIAS octile)
target_compile_features(octile INTERFACE cxx_std_20)
target_link_options(octile PRIVATE LINKER:--gc-sections,--exclude-libs,ALL,--as-needed)
# A sanitizer's runtime is left for the program to bring.
if(NOT OCTILE_SANITIZE AND NOT OCTILE_SANITIZE_THREADS)
  target_link_options(octile PRIVATE LINKER:--no-undefined)
endif()

add_subdirectory(compiler)
add_subdirectory(ops)
add_subdirectory(autotune)
add_subdirectory(runtime)

add_subdirectory(bench)
add_subdirectory(cli)
add_subdirectory(python)
include(cmake/Install.cmake)

if(OCTILE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
