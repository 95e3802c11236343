octile_layer(runtime autotune)
target_link_libraries(octile_runtime PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(octile PRIVATE ${CMAKE_DL_LIBS})
