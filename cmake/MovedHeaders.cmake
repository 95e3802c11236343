# Headers that a release installed under another path. Each old path forwards to the new one.
set(moved_headers
    compiler/schedule/tile_order.h:compiler/schedule/tile_scheduler.h
    compiler/schedule/turns.h:compiler/schedule/barriers.h
    runtime/nn/gpt.h:runtime/models/gpt.h
    runtime/nn/gpt_config.h:runtime/models/gpt_config.h
    runtime/nn/inference_gpt.h:runtime/models/inference_gpt.h
    runtime/tensor/attention.h:runtime/functional/attention.h
    runtime/tensor/matmul.h:runtime/functional/matmul.h
    runtime/tensor/norm.h:runtime/functional/norm.h
    runtime/tensor/permutation.h:runtime/functional/permutation.h
    runtime/tensor/pool.h:runtime/memory/pool.h
    runtime/tensor/routing.h:runtime/functional/routing.h
    runtime/tensor/runtime.h:runtime/memory/runtime.h)

function(write_forwarding_headers folder)
  foreach(pair IN LISTS moved_headers)
    string(REGEX MATCH "(.*):(.*)" _ ${pair})
    set(old ${CMAKE_MATCH_1})
    set(new ${CMAKE_MATCH_2})
    file(CONFIGURE OUTPUT "${folder}/octile/${old}"
         CONTENT "#pragma once\n\n// This header has moved.\n#include \"octile/${new}\"\n")
  endforeach()
endfunction()
