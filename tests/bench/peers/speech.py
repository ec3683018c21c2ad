"""transformers' side of the row that the first argument names, in seconds.

programs/speech.cpp does the same work.
"""

import sys
import time
import wave

import numpy as np
import torch
import transformers as hf

row, folder, clip = sys.argv[1:]


def read_clip():
    with wave.open(clip) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def wav2vec2():
    model = hf.Wav2Vec2ForCTC.from_pretrained(folder).eval()
    processor = hf.Wav2Vec2Processor.from_pretrained(folder)

    @torch.inference_mode()
    def transcribe():
        inputs = processor(read_clip(), sampling_rate=16000, return_tensors="pt")
        return processor.batch_decode(model(inputs.input_values).logits.argmax(-1))

    return transcribe, 4


def whisper_step():
    model = hf.WhisperForConditionalGeneration.from_pretrained(folder).train()
    model.freeze_encoder()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    features = hf.WhisperFeatureExtractor.from_pretrained(folder)
    inputs = features([read_clip()] * 4, sampling_rate=16000, return_tensors="pt").input_features
    labels = (1000 + 37 * torch.arange(4 * 32)).view(4, 32)

    def step():
        loss = model(inputs, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, 3


work, repeats = {"wav2vec2": wav2vec2, "whisper_step": whisper_step}[row]()
work()
start = time.perf_counter()
for _ in range(repeats):
    work()
print((time.perf_counter() - start) / repeats)
