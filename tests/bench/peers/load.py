"""GB/s at which safetensors loads the given file into memory of the process's own."""

import sys
import time

from safetensors.torch import load_file

start = time.perf_counter()
# load_file only maps the file, and the clone reads it.
tensors = {name: tensor.clone() for name, tensor in load_file(sys.argv[1]).items()}
seconds = time.perf_counter() - start
print(sum(tensor.nbytes for tensor in tensors.values()) / 1e9 / seconds)
