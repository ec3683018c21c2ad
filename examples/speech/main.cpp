// tenon-speech: transcribes with, and fine-tunes, wav2vec2 and Whisper.
#include "common/cli.hpp"
#include "common/run.hpp"
#include "finetune.hpp"
#include "transcribe.hpp"

int main(int argc, char** argv) {
  using tenon::examples::between;
  using tenon::examples::whole_number;
  tenon::speech::FinetuneSettings settings;
  std::vector<std::string> audio;
  const std::string transcribe_example =
      "  tenon-speech transcribe --model openai/whisper-tiny talk.flac";
  const std::string finetune_example =
      "  tenon-speech finetune --model openai/whisper-tiny --data clips.csv --steps 200 --out "
      "tuned";

  CLI::App app("Transcribes speech with wav2vec2 or Whisper, and fine-tunes them.", "tenon-speech");
  app.footer("Examples:\n" + transcribe_example + "\n" + finetune_example);
  app.require_subcommand(1);
  CLI::App& transcribe = *app.add_subcommand("transcribe", "Print what audio files say");
  CLI::App& finetune = *app.add_subcommand("finetune", "Train on audio with transcripts");
  transcribe.footer("Example:\n" + transcribe_example);
  finetune.footer("Example:\n" + finetune_example);

  for (CLI::App* command : {&transcribe, &finetune}) {
    command->add_option("--model", settings.model, "A Hugging Face folder, or a name in its cache")
        ->type_name("M")
        ->required();
    command
        ->add_option("--language", settings.language,
                     "Whisper's, such as de (default: the model's own, or else detected)")
        ->type_name("CODE");
    command->add_option("--batch", settings.batch, "Clips at a time")
        ->type_name("N")
        ->capture_default_str()
        ->transform(whole_number(1, 4096));
    command
        ->add_option("--bucket-seconds", settings.bucket_seconds,
                     "The step between wav2vec2's input lengths (default: by the device)")
        ->type_name("S")
        ->check(between(0.1, 30));
    add_common_flags(*command, settings);
  }
  transcribe
      .add_option("AUDIO", audio, "WAV, FLAC, MP3, Ogg, MP4 and more; - is the standard input")
      ->type_name("")
      ->required();

  const auto option = [&](const char* name, auto& value, const char* type, const char* help) {
    return finetune.add_option(name, value, help)->type_name(type);
  };
  option("--data", settings.data, "MANIFEST", "CSV, TSV or JSON Lines with audio and text")
      ->required();
  option("--steps", settings.steps, "N", "The step to stop at")
      ->required()
      ->transform(whole_number(1, 1'000'000'000));
  option("-o,--out", settings.out, "DIR", "Save the model here, and resume from here")
      ->required()
      ->check(tenon::examples::not_empty());
  option("--eval", settings.eval, "MANIFEST", "Give its word error rate before and after");
  add_encoding_flag(finetune, settings);
  option("--learning-rate", settings.learning_rate, "X", "Constant; a resumed run keeps its own")
      ->default_str(tenon::examples::exact(tenon::speech::FinetuneSettings::usual_learning_rate))
      ->check(between(0, 10));
  option("--seed", settings.seed, "S", "Of the order of the clips")
      ->capture_default_str()
      ->transform(whole_number());
  option("--checkpoint-every", settings.checkpoint_every, "N", "Steps between saves")
      ->capture_default_str()
      ->transform(whole_number(1, 1'000'000'000));
  option("--min-seconds", settings.min_seconds, "S", "Leave out shorter clips")
      ->check(between(0, 1e9));
  option("--max-seconds", settings.max_seconds, "S",
         "Leave out longer clips (default: refuse any over 30)")
      ->check(between(0.01, 1e9));
  finetune.add_flag("--freeze-encoder", settings.freeze_encoder,
                    "Train only Whisper's decoder, or wav2vec2's head");
  finetune.add_flag("--truncate", settings.truncate, "Cut transcripts that are too long");

  return tenon::examples::run_main(app, argc, argv, [&] {
    if (transcribe.parsed()) return tenon::speech::transcribe(settings, audio);
    tenon::speech::finetune(settings);
    return 0;
  });
}
