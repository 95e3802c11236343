octile_layer(compiler)
include(nvptx/Llvm.cmake)
include(interpreter/Dependencies.cmake)

find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)
target_link_libraries(octile PRIVATE ${UTF8PROC_LIBRARY})
