"""Makes data/folders.json: what transformers does with changed copies of the tiny model's folder.

Run it with torch and transformers installed.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

DATA = Path(__file__).parent / "data"
TEXTS = ["The river runs", "<new> <newer>a<|im_end|>[x] Größe 12345  ab\n\nß ǅ\x0b&"]
QUESTIONS = ["Why?", " \u3000two\nlines \n", "/quiet é"]


def config(**fields):
    return {"config.json": fields}


def generation(**fields):
    return {"generation_config.json": fields}


def settings(**fields):
    return {"tokenizer_config.json": fields}


def steps(*pretokenizers):
    return {"tokenizer.json": {"pre_tokenizer": {"pretokenizers": pretokenizers}}}


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Each is a JSON merge patch of the folder: null removes a file or a field.
FOLDERS = [
    generation(repetition_penalty=1.8),
    generation(repetition_penalty=0.6),
    generation(max_new_tokens=5, max_length=9),
    generation(max_new_tokens=None, max_length=70),
    generation(do_sample=True, temperature=9.0, top_k=1),
    generation(do_sample=False, temperature=9.0, min_p=0.5, suppress_tokens=[], num_beams=1),
    {"generation_config.json": None} | config(repetition_penalty=1.8, max_new_tokens=9),
    config(repetition_penalty=1.8),
    config(eos_token_id=list(range(200))) | generation(eos_token_id=None),
    generation(eos_token_id=list(range(100))),
    config(tie_word_embeddings=True),
    config(attention_bias=False),
    config(mlp_bias=None),
    config(rope_scaling=LLAMA3),
    config(rope_scaling={"type": "default"}, rope_theta=3.0),
    config(original_max_position_embeddings=8),
    config(rope_scaling={}, sliding_window=512),
    {"tokenizer.json": {"normalizer": {"type": "Sequence", "normalizers": []}}},
    steps(BYTES, split(r"\p{L}{1,2}")),
    steps(BYTES | {"use_regex": True}, {"type": "Digits", "individual_digits": True}),
    steps(split(r"\h|\v|^.|[a-z&&[^aeiou]]{,2}"), BYTES),
    steps(split(r"(?i:ss)|\p{N}{1,2}+|e*"), BYTES),
    settings(added_tokens_decoder={"400": {"content": "<new>"}, "407": {"content": "<newer>"}}),
    settings(
        added_tokens_decoder={
            "400": {"content": "<newer>a", "normalized": True},
            "401": {"content": "a<|", "normalized": False},
            "2": {"content": "<|im_end|>", "special": False},
        }
    ),
    settings(pad_token="[x]", bos_token="<newer>", additional_special_tokens=["<new>"]),
    settings(image_token="[x]", extra_special_tokens={"other_token": "<new>"}),
    {"special_tokens_map.json": {"pad_token": "[x]"}, "added_tokens.json": {"<new>": 400}},
]
TEMPLATES = [
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m['content'] | trim }}{{ eos_token }}"
    "{% endfor %}{{ pad_token }}\n",
    "  {% if tools %}{{ tools | tojson(indent=2) }}{% elif messages[0].role == 'system' %}s\n"
    "  {% else %}\n  a {# note #}\n\t{# note -#} \n b\r\n {%+ endif +%}\n"
    " {{- messages[-1].content }}  {%- if add_generation_prompt and not x is defined -%} \n"
    " {{ '<think>\\n\\u00e9\\'' \"\\\\\" }}"
    "{% endif %}\n\n",
    "{% set ns = namespace(n=0, s='') %}{% set v = 1 %}{% for i in [1, 2, 3][::-1] if i != 2 %}"
    "{% set v = v + i %}{% set ns.n = ns.n + v * loop.index %}{{ loop.last }}{% endfor %}"
    "{% set c %}<{{ v }}>{% endset %}{{ c ~ c }}"
    "{{ v ~ ns.n }} {{ -7 // 2 }} {{ -7 % 3 }} {{ none }} {{ messages[0].content.strip() }}",
    "{% macro f(a, b=1) %}{{ a }}{% endmacro %}{% set q = (messages | last).get('content') %}"
    "{{ 'quiet' if q.startswith('/') else 'loud' if '?' in q }}{% generation %}{{ q }}"
    "{% endgeneration %}{{ (messages + [{'a': {'b': 1}}])[1:] | length }}{{ z | default('d') }}"
    "{{ '' or 'o' }}{{ 'role' not in messages[0] }}{{ strftime_now is defined }}{{ q is string }}",
    [
        {"name": "rag", "template": "r"},
        {"name": "default", "template": "{{ messages[0].content }}!"},
    ],
]


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    kept = {key: value for key, value in old.items() if key not in patch}
    return kept | {k: merged(old.get(k), v) for k, v in patch.items() if v is not None}


def changed_folder(scratch, patch):
    folder = Path(shutil.copytree(DATA / "tiny", Path(tempfile.mkdtemp(dir=scratch)) / "model"))
    files = {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}
    for name in files:
        (folder / name).unlink()
    for name, content in merged(files, patch).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def folder_case(scratch, patch):
    patch = {"generation_config.json": {}} | patch
    if patch["generation_config.json"] is not None:
        patch["generation_config.json"] = {"max_new_tokens": 16} | patch["generation_config.json"]
    folder = changed_folder(scratch, patch)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    stops = model.generation_config.eos_token_id
    results = []
    for text in TEXTS:
        ids = tokenizer(text)["input_ids"]
        decoded = tokenizer.decode(ids, skip_special_tokens=True)
        results.append({"text": text, "ids": ids, "decoded": decoded})
        if max(ids) < model.config.vocab_size:
            made = model.generate(torch.tensor([ids]), tokenizer=tokenizer)[0, len(ids) :].tolist()
            stopped = made[-1] in (stops if isinstance(stops, list) else [stops])
            results[-1]["made"] = {"ids": made[:-1] if stopped else made}
    return {"patch": patch, "results": results}


def stop_string_cases(scratch):
    """Strings that span tokens, end inside one, begin in the prompt, or lie wholly in it."""
    made, other = (result["made"]["ids"] for result in folder_case(scratch, {})["results"])
    tokenizer = AutoTokenizer.from_pretrained(DATA / "tiny")
    pieces = [tokenizer.decode([token]) for token in made]
    pair = next(a + b for a, b in zip(pieces[3:], pieces[4:], strict=False) if (a + b).isascii())
    across = TEXTS[1][-1] + tokenizer.decode(other[:1])
    return [
        folder_case(scratch, generation(stop_strings=stops))
        for stops in (pair, ["never", pair[:-1]], [across], ["river", "runs"])
    ]


def chat_case(scratch, template):
    patch = settings(chat_template=template, bos_token="<|im_start|>", eos_token="<|im_end|>")
    tokenizer = AutoTokenizer.from_pretrained(changed_folder(scratch, patch))
    results = []
    for text in QUESTIONS:
        turns = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        results.append({"text": text, "ids": ids})
    return {"patch": patch, "results": results}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as top:
        cases = {
            "folders": [folder_case(top, patch) for patch in FOLDERS] + stop_string_cases(top),
            "chats": [chat_case(top, template) for template in TEMPLATES],
        }
    (DATA / "folders.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
