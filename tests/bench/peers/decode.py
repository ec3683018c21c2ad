"""transformers' side of the row decode, in tokens/s. programs/graph.cpp has the same prompts."""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM

NEW_TOKENS = 64


def seconds(model, batch, new_tokens):
    prompts = (1000 + 37 * torch.arange(batch * 16)).view(batch, 16)
    start = time.perf_counter()
    model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
    )
    return time.perf_counter() - start


rates = {"batch:1": 0.0, "batch:8": 0.0}
for dtype in (torch.float32, torch.bfloat16):
    llama = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=dtype)
    for size in (1, 8):
        with torch.inference_mode():
            seconds(llama, size, 4)
            rate = size * NEW_TOKENS / seconds(llama, size, NEW_TOKENS)
        rates[f"batch:{size}"] = max(rates[f"batch:{size}"], rate)
print(json.dumps(rates))
