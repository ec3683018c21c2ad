"""Fine-tunes wav2vec2 with the CTC loss, through Hugging Face's `Trainer`."""

import speech
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

given = speech.options(__doc__, "facebook/wav2vec2-base-960h").parse_args()
sounds, texts = speech.clips(given.manifest)
processor = Wav2Vec2Processor.from_pretrained(given.model)
model = Wav2Vec2ForCTC.from_pretrained(given.model, config=speech.model_settings(given))
model.freeze_feature_encoder()

if "a" not in processor.tokenizer.get_vocab():
    texts = [text.upper() for text in texts]
inputs = processor(sounds, sampling_rate=speech.RATE, padding=True, return_tensors="pt")
labels = speech.padded_labels(processor.tokenizer(texts, padding=True, return_tensors="pt"))
speech.train(given, model, processor, {**inputs, "labels": labels})
