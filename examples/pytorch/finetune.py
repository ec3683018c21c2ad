"""Fine-tunes a Hugging Face language model on a text, with LoRA and Tenon's fused head."""

import argparse
import sys
from pathlib import Path

import peft
import tenon
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, required=True, help="a UTF-8 file")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--device", default="", help="as TENON_DEVICE names it")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--length", type=int, default=64, help="tokens in a row of a batch")
parser.add_argument("--out", help="a folder for the adapter")
given = parser.parse_args()

try:
    tenon.use(given.device)
    text = given.text.read_text(encoding="utf-8-sig")
    tokens = AutoTokenizer.from_pretrained(given.model)(text, verbose=False).input_ids
    if len(tokens) <= given.length:
        raise ValueError(f"{given.text} has {len(tokens)} tokens, and a row needs more")
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
except (OSError, ValueError, RuntimeError) as error:
    sys.exit(f"finetune.py: {error}")

torch.manual_seed(0)
adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear")).to("tenon")
head = model.get_output_embeddings()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3, fused=True)
rows = torch.tensor(tokens).unfold(0, given.length + 1, given.length)

adapted.train()
for step in range(1, given.steps + 1):
    tenon.mark_step()
    batch = rows[torch.randint(len(rows), (given.batch,))].to("tenon")
    with tenon.span("forward"):
        hidden = model.base_model(batch[:, :-1], use_cache=False).last_hidden_state
        loss = tenon.fused_head(hidden, head.weight, batch[:, 1:], head.bias)
    with tenon.span("backward"):
        loss.backward()
    with tenon.span("optimizer"):
        optimizer.step()
        optimizer.zero_grad()
    if step % 5 == 0:
        print(f"step {step} of {given.steps}: loss {loss.item():.3f}", flush=True)
torch.accelerator.synchronize()
if given.out:
    adapted.save_pretrained(given.out)
