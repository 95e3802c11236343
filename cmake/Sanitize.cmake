# What OCTILE_SANITIZE or OCTILE_SANITIZE_THREADS adds to every target, for scripts/sanitize.
if(OCTILE_SANITIZE_THREADS)
  set(sanitizers thread)
  # That file says why. It is named once its folder has been added.
  cmake_language(DEFER CALL set_source_files_properties compiler/support/parallel.cpp
                 DIRECTORY compiler PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
else()
  set(sanitizers address,undefined)
  # The readers report their coverage to libFuzzer. The interpreter would only be slowed by that.
  set(readers octile_autotune$<SEMICOLON>octile_runtime$<SEMICOLON>octile_bench)
  add_compile_options(
    $<$<IN_LIST:$<TARGET_PROPERTY:NAME>,${readers}>:-fsanitize=fuzzer-no-link> -D_GLIBCXX_ASSERTIONS)
endif()
add_compile_options(-fsanitize=${sanitizers} -gline-tables-only)
add_link_options(-fsanitize=${sanitizers})

# Optimising instrumented code takes long, and pays only in the interpreter and the references.
set(CMAKE_CXX_FLAGS_RELEASE -O0)
add_compile_options($<$<IN_LIST:$<TARGET_PROPERTY:NAME>,octile_compiler$<SEMICOLON>octile_test_support>:-O1>)
