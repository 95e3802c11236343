# Each folder here holds one release's public surface and stored data: see docs/contributing.md.
find_package(Python3 REQUIRED COMPONENTS Interpreter)

file(GLOB records CONFIGURE_DEPENDS */commands.json)
foreach(record ${records})
  cmake_path(GET record PARENT_PATH folder)
  cmake_path(GET folder FILENAME version)
  set(name release_${version})

  file(GLOB sources CONFIGURE_DEPENDS ${folder}/cpp/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE Octile::octile)
  add_test(NAME ${name}_cpp COMMAND ${name} check ${folder}/cpp/results.txt)

  add_test(NAME ${name}_commands COMMAND Python3::Interpreter -B check_commands.py
                                         $<TARGET_FILE:octile_cli> ${folder}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

  add_test(NAME ${name}_python COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytorch -B
                                       pytorch_package.py check ${folder}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name}_python PROPERTIES FIXTURES_REQUIRED python_package ENVIRONMENT
                       PYTHONPATH=${PROJECT_BINARY_DIR}/site-packages)
endforeach()
