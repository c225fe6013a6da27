"""Writes a model of one CUSTOM operator, SimpleAdd."""

import sys
from pathlib import Path

import numpy as np

from mcuprof.model.builder import ModelBuilder

builder = ModelBuilder()
operands = [builder.input((1,), np.int32, name=name) for name in "ab"]
total = builder.node("SimpleAdd", operands, builder.tensor((1,), np.int32, name="sum"))
Path(sys.argv[1]).write_bytes(builder.build(total))
