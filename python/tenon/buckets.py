"""Keeping shapes few, for devices that compile a kernel for each."""

import bisect

import torch

from ._native import C


class Buckets:
    """Sizes to pad up to, from "LEAST:STEP:MOST", a list such as "1,4,16", or "off"."""

    def __init__(self, text: str) -> None:
        self.sizes: list[int] = C.bucket_sizes(text)

    def fit(self, size: int) -> int:
        """The smallest bucket that holds `size`, or past the last one, `size` itself."""
        place = bisect.bisect_left(self.sizes, size)
        padded = self.sizes[place] if place < len(self.sizes) else size
        C.padding(size, padded)
        return padded

    def pad(self, tensor: torch.Tensor, dim: int = -1, value: float = 0) -> torch.Tensor:
        """Grows an axis to its bucket. Do it on the CPU, so that the device sees only buckets."""
        shape = list(tensor.shape)
        shape[dim] = self.fit(shape[dim]) - shape[dim]
        return torch.cat([tensor, tensor.new_full(shape, value)], dim)
