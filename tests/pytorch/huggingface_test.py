"""Hugging Face's libraries on Tenon, with nothing downloaded."""

import accelerate
import peft
import pytest
import safetensors.torch
import tenon
import tiny
import tokenizers
import torch
import transformers
from tiny import assert_close

ROWS = [{"input_ids": ids, "labels": ids} for ids in tiny.tokens(16)]


@pytest.fixture(autouse=True)
def no_fallback_and_fresh_accelerate():
    with tenon.at_most(host_fallbacks=0):
        yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def trainer(model, folder, **settings):
    arguments = transformers.TrainingArguments(
        folder,
        **{"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 1e-2, **settings},
        logging_steps=1,
        disable_tqdm=True,
    )
    return transformers.Trainer(model, arguments, train_dataset=ROWS)


def losses(finished):
    return torch.tensor([each["loss"] for each in finished.state.log_history if "loss" in each])


@pytest.mark.parametrize("device_map", ["tenon", "auto", {"": 1}])
def test_a_model_is_saved_and_loaded_straight_to_the_device(tmp_path, device_map):
    model = tiny.llama(tie_word_embeddings=True)
    expected = model.generate(tiny.tokens(), max_new_tokens=6)
    model.to("tenon").save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map)
    assert loaded.device.type == "tenon"
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert torch.equal(
        loaded.generate(tiny.tokens().to(loaded.device), max_new_tokens=6).cpu(), expected
    )


def test_safetensors_go_straight_to_the_device(tmp_path):
    x = torch.randn(4, 3, device="tenon")
    safetensors.torch.save_file({"x": x}, tmp_path / "x.safetensors")
    assert torch.equal(safetensors.torch.load_file(tmp_path / "x.safetensors", "tenon:0")["x"], x)
    with safetensors.safe_open(tmp_path / "x.safetensors", "pt", device="tenon") as file:
        assert torch.equal(file.get_slice("x")[1:3], x[1:3])
    assert torch.equal(tenon.load(tmp_path / "x.safetensors")["x"], x)


@pytest.mark.parametrize(("device", "expected"), [(None, "tenon"), (1, "tenon:1"), ("cpu", "cpu")])
def test_a_pipeline_takes_tenon_unless_told(device, expected):
    words = {str(number): number for number in range(tiny.VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    made = transformers.pipeline(
        "text-generation", tiny.llama(), tokenizer=tokenizer, device=device
    )
    assert str(made.model.device).startswith(expected)
    (answer,) = made("5", max_new_tokens=3, do_sample=False, return_tensors=True)
    theirs = tiny.llama().generate(torch.tensor([[5]]), max_new_tokens=3)
    assert answer["generated_token_ids"] == theirs[0].tolist()


@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}])
def test_trainer_follows_the_cpus_losses(tmp_path, precision):
    theirs = trainer(tiny.llama(), tmp_path, use_cpu=True)
    theirs.train()
    ours = trainer(tiny.llama(), tmp_path, **precision)
    ours.train()
    assert ours.model.device.type == ours.args.device.type == "tenon"
    assert_close(losses(ours), losses(theirs), 2e-2 if precision else 1e-4)


def test_a_resumed_trainer_draws_the_same_dropout(tmp_path):
    whole = trainer(tiny.llama(attention_dropout=0.5), tmp_path, save_steps=3)
    whole.train()
    resumed = trainer(tiny.llama(attention_dropout=0.5), tmp_path)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    assert torch.equal(losses(resumed), losses(whole))


def test_accelerate_trains_and_restores_its_random_state(tmp_path):
    accelerator = accelerate.Accelerator(mixed_precision="bf16")
    model = tiny.llama()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    ids = tiny.tokens().to(accelerator.device)
    accelerator.backward(model(input_ids=ids, labels=ids).loss)
    optimizer.step()
    accelerator.save_state(tmp_path)
    drawn = torch.rand(3, device=accelerator.device)
    accelerator.load_state(tmp_path)
    assert drawn.is_tenon and torch.equal(torch.rand(3, device=accelerator.device), drawn)


def test_processes_without_a_local_rank_are_refused_rather_than_trained_apart(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="torchrun"):
        accelerate.Accelerator()


def test_lora_trains_and_its_adapter_loads(tmp_path):
    results = []
    for use_cpu in (True, False):
        model = peft.get_peft_model(tiny.llama(), peft.LoraConfig(task_type="CAUSAL_LM"))
        run = trainer(model, tmp_path, use_cpu=use_cpu)
        run.train()
        results.append(losses(run))
    assert_close(*results)
    model.save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(tiny.llama().to("tenon"), tmp_path / "adapter")
    ids = tiny.tokens().to("tenon")
    assert_close(loaded.merge_and_unload()(ids).logits, model.eval()(ids).logits)
