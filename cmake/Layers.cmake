# octile_layer(NAME [BELOW]) builds the current folder as the object library octile_NAME.
#
# Its headers are reached as "octile/NAME/..." through an include folder of its own, which only
# the layers above it inherit. An include that points the wrong way therefore fails the build.
# The variable `precompiled_headers` may name large headers that many of its files include.
function(octile_layer name)
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root}/octile)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/octile/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(octile_${name} OBJECT ${sources})
  target_include_directories(octile_${name} PUBLIC ${include_root})
  list(TRANSFORM ARGN PREPEND octile_ OUTPUT_VARIABLE below)
  target_link_libraries(octile_${name} PUBLIC ${below} fmt::fmt)
  octile_precompile(octile_${name} ${precompiled_headers})

  target_link_libraries(octile PRIVATE octile_${name})
  target_include_directories(octile INTERFACE $<BUILD_INTERFACE:${include_root}>)
  target_link_libraries(octile INTERFACE fmt::fmt)
endfunction()
