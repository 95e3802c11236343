# Runs at installation. The public headers are these, and docs/cpp.md says what each is for.
cmake_policy(VERSION 3.25)

set(public_headers
    compiler/ir/builder.h compiler/ir/dtype.h compiler/ir/functions.h compiler/ir/printer.h
    compiler/ir/random.h compiler/ir/target.h
    compiler/nvptx/compile.h
    compiler/schedule/pipeline.h compiler/schedule/tile_scheduler.h compiler/schedule/tile_writer.h
    compiler/schedule/barriers.h
    compiler/support/error.h
    ops/attention/mask.h runtime/functional/attention.h
    ops/activation.h ops/epilogue/step.h ops/plan.h ops/scaling_slot.h
    runtime/device/device.h runtime/device/open.h runtime/device/stream.h
    runtime/fp8/recipe.h runtime/fp8/scaling_state.h
    runtime/functional/elementwise.h runtime/functional/epilogue.h runtime/functional/matmul.h
    runtime/functional/rope.h
    runtime/infer/batch.h runtime/infer/generate.h
    runtime/models/model.h runtime/models/model_spec.h runtime/models/inference_model.h
    runtime/nn/block_spec.h runtime/nn/rope_spec.h
    runtime/models/gpt.h runtime/models/gpt_config.h runtime/nn/grouped_linear.h runtime/models/inference_gpt.h
    runtime/nn/inference_options.h runtime/nn/layer.h runtime/nn/layer_norm.h
    runtime/nn/layer_norm_linear.h runtime/nn/layer_norm_mlp.h runtime/nn/linear.h
    runtime/nn/mixture_of_experts.h runtime/nn/parameter.h runtime/nn/precision.h
    runtime/nn/self_attention.h runtime/nn/swiglu_mlp.h runtime/nn/transformer_layer.h
    runtime/tensor/allocator.h runtime/tensor/context.h runtime/functional/permutation.h
    runtime/memory/runtime.h runtime/tensor/tensor.h
    runtime/train/optimizer.h)

# Installs them, and what they include. A copy of each of the latter, in `scratch`, gets a warning.
function(install_headers source scratch destination)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  set(pending ${public_headers})
  set(done)
  while(pending)
    list(POP_FRONT pending header)
    if(header IN_LIST done)
      continue()
    endif()
    list(APPEND done ${header})

    set(file "${source}/${header}")
    file(STRINGS "${file}" includes REGEX "^#include ")
    foreach(line IN LISTS includes)
      if(line MATCHES "\"octile/(.*)\"")
        list(APPEND pending ${CMAKE_MATCH_1})
      elseif(NOT line MATCHES "<([a-z_]+|fmt/.*)>")
        message(FATAL_ERROR "${header} is installed, and so may not have ${line}")
      endif()
    endforeach()

    if(NOT header IN_LIST public_headers)
      file(READ "${file}" text)
      set(file "${scratch}/${header}")
      file(WRITE "${file}" "// Internal to Octile: do not include this file directly.\n${text}")
    endif()
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL "${file}" DESTINATION "${destination}/octile/${folder}" MESSAGE_NEVER)
  endwhile()
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
