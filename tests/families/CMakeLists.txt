# These compare the built command with `transformers`, on the GPU if there is one.
file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module ${modules})
  cmake_path(GET module STEM name)
  add_test(NAME families_${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytorch -B -m unittest -v ${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(families_${name} PROPERTIES ENVIRONMENT OCTILE=$<TARGET_FILE:octile_cli>)
endforeach()
