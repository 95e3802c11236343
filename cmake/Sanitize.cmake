# What OCTILE_SANITIZE adds to every target. scripts/sanitize builds with it.
add_compile_options(-fsanitize=address,undefined -gline-tables-only -D_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=address,undefined)

# Optimising instrumented code takes long, and pays only in the interpreter and the references.
set(CMAKE_CXX_FLAGS_RELEASE -O0)
add_compile_options($<$<IN_LIST:$<TARGET_PROPERTY:NAME>,octile_compiler$<SEMICOLON>octile_test_support>:-O1>)

# The readers report their coverage to libFuzzer. The interpreter would only be slowed by that.
set(readers octile_autotune$<SEMICOLON>octile_runtime$<SEMICOLON>octile_bench)
add_compile_options($<$<IN_LIST:$<TARGET_PROPERTY:NAME>,${readers}>:-fsanitize=fuzzer-no-link>)
