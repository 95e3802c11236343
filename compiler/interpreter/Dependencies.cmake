# oneTBB spreads work over the cores; Highway picks the vector instructions at run time.
find_package(TBB REQUIRED)
find_path(HIGHWAY_HEADERS hwy/highway.h REQUIRED)
find_library(HIGHWAY_LIBRARY hwy REQUIRED)

target_include_directories(octile_compiler SYSTEM PRIVATE ${HIGHWAY_HEADERS})
target_link_libraries(octile_compiler PRIVATE TBB::tbb)
target_link_libraries(octile PRIVATE TBB::tbb ${HIGHWAY_LIBRARY})

# On x86 that leaves AVX-512, AVX2 and a portable build. Setting errno would keep sqrt scalar.
file(GLOB interpreter_sources ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
set_source_files_properties(${interpreter_sources} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)"
  COMPILE_OPTIONS -fno-math-errno
  SKIP_PRECOMPILE_HEADERS ON)
