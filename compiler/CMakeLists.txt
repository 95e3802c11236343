octile_layer(compiler)
include(nvptx/Llvm.cmake)
include(interpreter/Dependencies.cmake)
