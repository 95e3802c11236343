# pip builds with the compiler that scripts/setup installs, unless CXX names another.
find_program(CLANG_CXX clang++-22)
if(CLANG_CXX AND NOT DEFINED ENV{CXX})
  set(CMAKE_C_COMPILER clang-22 CACHE STRING "")
  set(CMAKE_CXX_COMPILER ${CLANG_CXX} CACHE STRING "")
endif()
