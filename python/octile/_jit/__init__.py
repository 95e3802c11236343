"""The front end for kernels in Python: from a function's syntax tree to the text of tile IR."""
