# octile_precompile(TARGET [HEADER...]) parses the standard headers once for a target, along with
# any others given. They would take half the time of most files.
function(octile_precompile target)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR OCTILE_SANITIZE OR OCTILE_SANITIZE_THREADS)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <optional>
    <span> <string> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
  # With a timestamp in it, ccache would miss in every new checkout.
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
endfunction()
