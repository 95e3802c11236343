add_executable(rms_norm rms_norm.cpp)
target_link_libraries(rms_norm PRIVATE octile)
add_test(NAME example_rms_norm COMMAND rms_norm)
