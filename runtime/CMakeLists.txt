octile_layer(runtime autotune)
target_link_libraries(octile_runtime PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(octile PRIVATE ${CMAKE_DL_LIBS})

# Until the interpreter and the back end are whole, their missing functions fail only when called.
target_link_options(octile PRIVATE LINKER:-z,undefs INTERFACE LINKER:--allow-shlib-undefined,-z,undefs)
