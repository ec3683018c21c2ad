"""Makes the files in data/: a tiny random Llama, and what transformers and tokenizers give.

Run it with torch, transformers and tokenizers installed. It downloads SmolLM2-135M-Instruct.
"""

import json
import random
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

DATA = Path(__file__).parent / "data"

TEXTS = [
    "",
    " ",
    "The quick brown fox jumps over the lazy dog.",
    "I'm sure they've said we'll go, but it's SHE'S and o'clock'd '' 's",
    "  two  spaces,\ttabs\t\t and\n\nlines \r\n end   ",
    "In 2024, 1,234,567.89 of x86_64 cost $5 or ٣٤٥ or ३४ or ½, ² and Ⅷ",
    "def f(x):\n    return x**2  # square\n\n\nprint(f'{f(3)!r}')\n",
    "Größe, naïve café, cafe\u0301, Łódź, İstanbul, ǅ",
    "Съешь ещё этих булок. Ελληνικά. שלום עולם. مرحبا بالعالم",
    "日本語のテキスト、中文文本。한국어 ภาษาไทย हिन्दी தமிழ்",
    "😀👍🏽 👩\u200d👩\u200d👧 🇳🇴 𝔘𝔫𝔦 ∑∫√ \U0010ffff",
    "a\u00a0b\u2003c\u3000 d\u2028e\u0085f \u180e g\u200b \ufeffh \x1c\x1f i",
    "\x00\x01\x04\x06\x13\x7f controls \x0b\x0c",
    "<|im_start|>user\nHi<|im_end|> <|endoftext|><|im_ <|im_end|",
    "a" * 300 + " " * 70 + "=" * 90,
]
# Characters that every Unicode version since 10 classifies alike.
ALPHABETS = [
    (0x00, 0x7F),
    (0x20, 0x7E),
    (0xA0, 0x2FF),
    (0x400, 0x4FF),
    (0x621, 0x669),
    (0x900, 0x97F),
    (0x2000, 0x205F),
    (0x2150, 0x2189),
    (0x4E00, 0x9FA5),
    (0x1F600, 0x1F64F),
]
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    "Größe is German for",
    "One, two, three, four, five, six, seven, eight, nine, ten. " * 14 + "One, two,",
]
CHAT_TEMPLATE = (
    "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}{% for turn in messages %}"
    "{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)


def varied_texts():
    rng = random.Random(1)

    def run():
        alphabet = rng.choice(ALPHABETS)
        letters = "".join(chr(rng.randint(*alphabet)) for _ in range(rng.randint(1, 4)))
        return letters + rng.choice(["", "", " ", "  ", "\n", "'s"])

    return TEXTS + ["".join(run() for _ in range(8)) for _ in range(60)]


def make_tiny_model(folder):
    """It has what SmolLM2 lacks: biases, its own head, Llama 3's RoPE, and an opening token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS + PROMPTS, trainer)

    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=400,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        attention_bias=True,
        mlp_bias=True,
        eos_token_id=2,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    )
    model = LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, 1.0 if "norm" in name else 0.0, 0.3)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def continuation(model, tokenizer, ids, logit_step):
    prompt = torch.tensor([ids])
    logits = model(prompt).logits[0, -1, ::logit_step]
    tokens = model.generate(prompt, max_new_tokens=24, do_sample=False)[0, len(ids) :]
    return {
        "ids": ids,
        "logits": [round(value, 5) for value in logits.tolist()],
        "greedy": tokenizer.decode(tokens.tolist()),
    }


def write_references(folder, name, logit_step):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    question = "\nWhat is gravity?"
    chat = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=True
    )["input_ids"]
    encoded = [(text, tokenizer.encode(text).ids) for text in varied_texts()]
    references = {
        "logit_step": logit_step,
        "texts": [
            {"text": text, "ids": ids, "decoded": tokenizer.decode(ids)} for text, ids in encoded
        ],
        "prompts": [
            {"text": text, **continuation(model, tokenizer, tokenizer.encode(text).ids, logit_step)}
            for text in PROMPTS
        ],
        "chat": {"text": question, **continuation(model, tokenizer, chat, logit_step)},
    }
    text = json.dumps(references, ensure_ascii=False, separators=(",", ":"))
    (DATA / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    make_tiny_model(DATA / "tiny")
    write_references(DATA / "tiny", "tiny", 1)
    smol = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    write_references(Path(smol), "smollm2", 97)
