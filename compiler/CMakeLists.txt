octile_layer(compiler)
include(nvptx/Llvm.cmake)
