"""What the alias gives for `transformer_engine_torch`, without which Megatron-Core cannot load."""

import enum


class DType(enum.IntEnum):
    kFloat8E4M3 = 7
    kFloat8E5M2 = 8
