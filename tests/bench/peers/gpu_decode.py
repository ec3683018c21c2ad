"""transformers' side of the row cuda_decode, in tokens/s, and the model that both sides read."""

import json
import statistics
import sys
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

PROMPT, NEW_TOKENS = 16, 64


def write(folder):
    """Random weights in the shapes of Llama-3-8B."""
    config = LlamaConfig(
        vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=32,
        num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192,
    )  # fmt: skip
    with torch.device("cuda"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


@torch.no_grad()
def rate(model, batch):
    """Greedy steps, each one replay of a CUDA graph and a read of its tokens."""
    cache = StaticCache(config=model.config, max_cache_len=PROMPT + NEW_TOKENS + 8)
    prompts = (1000 + 37 * torch.arange(batch * PROMPT, device="cuda")).view(batch, PROMPT)
    tokens = model(prompts, past_key_values=cache).logits[:, -1:].argmax(-1)
    position = torch.tensor([PROMPT], device="cuda")

    def step():
        places = dict(cache_position=position, position_ids=position[None])
        tokens.copy_(model(tokens, past_key_values=cache, **places).logits.argmax(-1))
        position.add_(1)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    seconds = []
    for _ in range(NEW_TOKENS):
        start = time.perf_counter()
        graph.replay()
        tokens.cpu()
        seconds.append(time.perf_counter() - start)
    return batch / statistics.median(seconds)


job, folder = sys.argv[1:]
if job == "write":
    write(folder)
else:
    llama = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).cuda().eval()
    print(json.dumps({f"batch:{size}": rate(llama, size) for size in (1, 8)}))
