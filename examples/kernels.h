#pragma once

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/target.h"

// c = a + b.
octile::ir::Kernel vector_add();

// c [M, N] = a [M, K] times the transpose of b [N, K], in BF16.
octile::ir::Kernel plain_gemm();
octile::ir::Kernel pipelined_gemm(const octile::Target& target);
