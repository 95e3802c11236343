# LLVM 22, static: a process that embeds Octile may hold another LLVM.
find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)

function(query_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE output
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(output UNIX_COMMAND "${output}")
  set(${result} ${output} PARENT_SCOPE)
endfunction()

query_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "Octile needs LLVM 22, but ${LLVM_CONFIG} is ${llvm_version}")
endif()
query_llvm(llvm_headers --includedir)
query_llvm(llvm_archives --link-static --libfiles nvptx scalaropts transformutils)

target_include_directories(octile_compiler SYSTEM PRIVATE ${llvm_headers})
target_link_libraries(octile PRIVATE ${llvm_archives} z zstd)
