# These run on the package as a wheel lays it out.
set(package ${PROJECT_BINARY_DIR}/site-packages)
add_test(NAME python_package COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR}
                                     --component python --prefix ${package})
set_tests_properties(python_package PROPERTIES COST 200 FIXTURES_SETUP python_package)

add_test(NAME python COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytorch -B -m unittest -v
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
# Its cost makes it start early, so that no core waits for it at the end.
set_tests_properties(python PROPERTIES COST 100 FIXTURES_REQUIRED python_package ENVIRONMENT
                     "PYTHONPATH=${package};RMS_NORM_LIBRARY=$<TARGET_FILE:rms_norm_op>")

# PyTorch's own Python may be 3.14 or later, which evaluates no annotation when it imports.
add_test(NAME python_language_imports COMMAND python3 -B -c "import octile.language")
set_tests_properties(python_language_imports PROPERTIES FIXTURES_REQUIRED python_package ENVIRONMENT
                     "PYTHONPATH=${package}")
