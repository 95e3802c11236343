set(precompiled_headers <nlohmann/json.hpp>)
octile_layer(runtime autotune)
target_link_libraries(octile_runtime PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(octile PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)
target_link_libraries(octile PRIVATE ${PCRE2_LIBRARY})
