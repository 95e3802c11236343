find_library(XXHASH_LIBRARY xxhash REQUIRED)

octile_layer(autotune ops)
target_link_libraries(octile PRIVATE ${XXHASH_LIBRARY})

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compiler/*.h
     ${PROJECT_SOURCE_DIR}/compiler/*.cpp)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS ${compiler_sources} winners.tsv Embed.cmake)
target_sources(octile_autotune PRIVATE ${embedded})
