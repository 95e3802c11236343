# A project of its own, to copy. It builds against an installed Octile:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=<where Octile is installed>
cmake_minimum_required(VERSION 3.25)
project(OctileExamples LANGUAGES CXX)

if(NOT TARGET Octile::octile)
  find_package(Octile 0.1 REQUIRED)
endif()

add_library(rms_norm_op SHARED rms_norm_op.cpp)
target_link_libraries(rms_norm_op PUBLIC Octile::octile)
add_executable(check_kernels check_kernels.cpp kernels.cpp)
target_link_libraries(check_kernels PRIVATE rms_norm_op)

add_executable(embedded_layer embedded_layer.cpp)
target_link_libraries(embedded_layer PRIVATE Octile::octile)

add_executable(custom_mask custom_mask.cpp)
target_link_libraries(custom_mask PRIVATE Octile::octile)

add_executable(custom_epilogue custom_epilogue.cpp)
target_link_libraries(custom_epilogue PRIVATE Octile::octile)
