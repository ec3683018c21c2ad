"""Fine-tunes Whisper to transcribe one language, through Hugging Face's `Trainer`."""

import sys

import speech
from transformers import WhisperForConditionalGeneration, WhisperProcessor

parser = speech.options(__doc__, "openai/whisper-tiny")
parser.add_argument("--language", help="of the manifest's speech, such as en or german")
given = parser.parse_args()
if given.manifest and not given.language:
    parser.error("--manifest needs --language")
language = given.language or "en"

sounds, texts = speech.clips(given.manifest)
processor = WhisperProcessor.from_pretrained(given.model, language=language, task="transcribe")
if max(map(len, sounds)) > processor.feature_extractor.n_samples:
    sys.exit("a clip is longer than the 30 s that Whisper hears; cut it, and its text")
model = WhisperForConditionalGeneration.from_pretrained(
    given.model, config=speech.model_settings(given)
)
model.generation_config.update(language=language, task="transcribe")

inputs = processor(sounds, sampling_rate=speech.RATE, return_tensors="pt")
labels = speech.padded_labels(processor.tokenizer(texts, padding=True, return_tensors="pt"))
# The model puts the first token back itself.
speech.train(given, model, processor, {**inputs, "labels": labels[:, 1:]})
