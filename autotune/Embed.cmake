# Writes the definitions of embedded.h to OUTPUT.
file(GLOB_RECURSE sources ${ROOT}/compiler/*.h ${ROOT}/compiler/*.cpp)
foreach(source ${sources})
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)

file(READ ${ROOT}/autotune/winners.tsv winners)

file(WRITE ${OUTPUT} "#include \"octile/autotune/embedded.h\"
std::string_view octile::autotune::compiler_version() { return \"${VERSION}+${digest}\"; }
std::string_view octile::autotune::shipped_winners() { return R\"table(${winners})table\"; }
")
