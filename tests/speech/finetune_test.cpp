// tenon-speech finetune, as a user runs it.
#include <csignal>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "common/run.hpp"
#include "program.hpp"
#include "speech/training_set.hpp"
#include "train/interrupting.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class Finetune : public SpeechProgram {
 protected:
  // Some transcripts start with the start token, and some do not.
  std::string manifest() const {
    const Words starts = is_whisper() ? Words{"", prompt} : Words{"", "<s> "};
    std::string text = "audio,text\n";
    for (std::size_t i = 0; i < clips.size(); ++i)
      text += clips[i].audio + "," + starts[i % 2] + clips[i].text + "\n";
    write_file(dir / "clips.csv", text);
    return dir / "clips.csv";
  }

  hub::Json finetune(const std::string& out, int steps, Words arguments) const {
    arguments.insert(arguments.end(),
                     {"--data", manifest(), "--out", dir / out, "--steps", std::to_string(steps)});
    return report_of(speech("finetune", arguments));
  }

  // From here on the tests use a copy of the model, which they may change.
  void copy_model() {
    std::filesystem::copy(model, dir / "model");
    model = dir / "model";
  }

  void patch(const std::string& file, const std::string& fields) const {
    write_file(dir / file, hub::Json::read(dir / file).patched(hub::Json::parse(fields, "patch")));
  }

  Outcome try_finetune(const std::string& data, int steps, Words arguments = {}) const {
    arguments.insert(arguments.end(),
                     {"--data", data, "--out", dir / "out", "--steps", std::to_string(steps)});
    return speech("finetune", arguments);
  }

  static std::vector<double> losses(const hub::Json& report) {
    std::vector<double> values;
    for (const hub::Json& loss : report["loss"].list()) values.push_back(loss.number());
    return values;
  }

  std::string prompt = "<|en|><|transcribe|><|notimestamps|>";
};
class RealFinetune : public Finetune {};
class WhisperFinetune : public Finetune {};

TEST_P(RealFinetune, FineTuningHalvesTheLoss) {
  const std::vector<double> loss =
      losses(finetune("out", 6, {"--batch", "5", "--learning-rate", "2e-5"}));
  EXPECT_LT(loss.back(), loss.front() / 2) << ::testing::PrintToString(loss);
}

TEST_P(Finetune, EpochsOfMixedLengthsCompileNothingAndAgreeOnEveryGeneration) {
  const Words arguments{"--batch", "2",        "--learning-rate", "1e-3",
                        "--eval",  manifest(), "--device"};
  const auto train_on = [&](const std::string& device) {
    Words words = arguments;
    words.push_back(device);
    return finetune(device, 6, words);
  };
  const std::vector<double> on_cpu = losses(train_on("cpu:0"));
  for (const std::string options : {"generation=1", "sdk=1.14", "sdk=1.15"}) {
    const hub::Json report = train_on("npusim:0," + options);
    EXPECT_THAT(losses(report), Pointwise(DoubleNear(1e-4), on_cpu)) << options;
    EXPECT_EQ(report["compiles_after_warmup"].integer(), 0) << options;
    EXPECT_EQ(report["eager_runs"].integer(), 0) << options;
    EXPECT_EQ(report["word_error_rates"].list().size(), 2U);
    if (is_whisper()) continue;
    EXPECT_EQ(report["host_fallbacks"].integer() == 0, options != "generation=1") << options;
  }
}

TEST_P(Finetune, AgreesOnTheGeneralOperatorsAlone) {
  const auto train_on = [&](const std::string& out, const std::string& device) {
    return finetune(out, 3, {"--batch", "2", "--learning-rate", "1e-3", "--device", device});
  };
  const hub::Json report = train_on("lowered", general_npusim);
  EXPECT_THAT(losses(report), Pointwise(DoubleNear(1e-4), losses(train_on("native", "cpu:0"))));
  EXPECT_EQ(report["host_fallbacks"].integer(), 0);
}

TEST_P(Finetune, AResumedRunRepeatsAnUnbrokenOneAndItsModelLoads) {
  const Words arguments{"--batch", "2", "--learning-rate", "1e-2"};
  const std::vector<double> whole = losses(finetune("whole", 9, arguments));
  std::vector<double> parts = losses(finetune("parts", 4, arguments));
  for (const double loss : losses(finetune("parts", 9, {"--batch", "2"}))) parts.push_back(loss);
  EXPECT_EQ(parts, whole);
  EXPECT_LT(std::accumulate(whole.begin() + 6, whole.end(), 0.0),
            std::accumulate(whole.begin(), whole.begin() + 3, 0.0));
  EXPECT_EQ(Checkpoint(dir / "parts").names(), Checkpoint(model).names());
  const Outcome tuned = run(
      {build_dir() / "bin/tenon-speech", "transcribe", "--model", dir / "parts", clips[0].audio});
  EXPECT_TRUE(tuned.status == 0 || tuned.err.find("ran out of tokens") != std::string::npos)
      << tuned.err;
  EXPECT_NE(tuned.out, reference_text(0) + "\n");

  const Outcome mixed =
      run({build_dir() / "bin/tenon-speech", "finetune", "--model", dir / "whole", "--batch", "2",
           "--data", manifest(), "--steps", "10", "--out", dir / "parts"});
  EXPECT_THAT(mixed.err, HasSubstr("is from a run with --model"));
}

TEST_P(Finetune, AFinishedModelIsReplacedOnlyByTheStepAskedFor) {
  finetune("short", 2, {});
  finetune("long", 4, {});
  const std::string weights = dir / "short/model.safetensors";
  const std::string finished = read_file(weights);
  const std::string edited = read_file(dir / "short/config.json") + "\n\n";
  write_file(dir / "short/config.json", edited);
  // As if a longer run had been stopped at step 4.
  std::filesystem::copy(CheckpointFolder(dir / "long/checkpoints").path(4),
                        dir / "short/checkpoints");

  finetune("short", 2, {});
  EXPECT_TRUE(read_file(weights) == finished);
  finetune("short", 4, {});
  EXPECT_TRUE(read_file(weights) == read_file(dir / "long/model.safetensors"));
  EXPECT_EQ(read_file(dir / "short/config.json"), edited);
}

TEST_P(Finetune, ResumingNamesEachFlagThatDiffers) {
  finetune("out", 1, is_whisper() ? Words{"--language=en"} : Words{});
  Words words{"--data",    manifest(), "--out",          dir / "out",
              "--steps=2", "--seed=1", "--max-seconds=6"};
  if (is_whisper()) words.emplace_back("--language=de");
  const Outcome outcome = speech("finetune", words);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("--seed 0, not 1"), HasSubstr("--data of 5 clips")));
  EXPECT_EQ(outcome.err.find("--language en, not de") != std::string::npos, is_whisper());
}

TEST_P(Finetune, ResumingNoticesAnyByteOfTheAudioTheWeightsAndTheSettings) {
  copy_model();
  std::filesystem::copy(clips[1].audio, dir / "clip.wav");
  write_file(dir / "one.csv", "audio,text\nclip.wav,he was not\n");
  ASSERT_EQ(try_finetune(dir / "one.csv", 1).status, 0);
  const auto refusal_after = [&](const std::string& file, const auto& change) {
    const std::string bytes = read_file(dir / file);
    std::string changed = bytes;
    change(changed);
    write_file(dir / file, changed);
    const Outcome outcome = try_finetune(dir / "one.csv", 2);
    write_file(dir / file, bytes);
    return outcome.err;
  };
  const auto flip_a_bit = [](std::string& bytes) { bytes[bytes.size() - 4] ^= 1; };
  EXPECT_THAT(refusal_after("clip.wav", flip_a_bit), HasSubstr("from a run with --data"));
  EXPECT_THAT(refusal_after("model/model.safetensors", flip_a_bit),
              HasSubstr("from a run with --model"));
  EXPECT_THAT(refusal_after("model/config.json", [](std::string& text) { text += ' '; }),
              HasSubstr("from a run with --model"));
  EXPECT_EQ(try_finetune(dir / "one.csv", 2).status, 0);
}

// The digests are those of state 1 for this model and these clips, whose lengths are not whole
// numbers of the model's samples.
TEST_P(Finetune, ResumesTrainingState1) {
  std::string rows = "audio,text\n";
  for (const auto& [rate, count] : {std::pair{22050, 22052}, {32000, 32001}, {44100, 44101}}) {
    const std::string name = std::to_string(rate) + ".wav";
    write_audio(dir / name, SF_FORMAT_WAV | SF_FORMAT_PCM_16, rate, 1, std::vector(count, 0.25F));
    rows += name + ",he\n";
  }
  const std::string data = dir / "rates.csv";
  write_file(data, rows);
  const Words english = is_whisper() ? Words{"--language=en"} : Words{};
  const std::vector<double> whole = losses(report_of(try_finetune(data, 3, english)));
  std::filesystem::remove_all(dir / "out");
  try_finetune(data, 1, english);
  const std::string path = CheckpointFolder(dir / "out/checkpoints").path(1);
  const Stream stream = open_device("cpu").create_stream();
  const std::string model_hash = is_whisper() ? "2235773586" : "608097794";
  const std::string data_hash = is_whisper() ? "3187606593" : "499214045";
  save(stream, path, load(stream, path),
       SaveOptions().metadata({{"model", "with hash " + model_hash},
                               {"data", "of 3 clips with hash " + data_hash},
                               {"language", "en"},
                               {"seed", "0"},
                               {"batch", "4"},
                               {"freeze-encoder", "off"}}));
  const Outcome bare = try_finetune(data, 3);
  EXPECT_EQ(bare.status, 1);
  EXPECT_THAT(bare.err, HasSubstr("does not record the run's --learning-rate"));
  const std::string rate =
      "--learning-rate=" + examples::exact(speech::FinetuneSettings::usual_learning_rate);
  EXPECT_EQ(losses(report_of(try_finetune(data, 3, {rate}))),
            std::vector(whole.begin() + 1, whole.end()));
}

TEST_P(Finetune, AClipThatIsTooLongIsLeftOutOnlyOnRequest) {
  const auto write_clip = [&](int count) {
    write_audio(dir / "long.wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16, 44100, 1,
                std::vector(count, 0.25F));
  };
  write_clip(44100 * 71 / 2);
  write_file(dir / "two.csv", "audio,text\n" + clips[1].audio + ",fine\nlong.wav,long\n");
  const std::string flag = is_whisper() ? "--max-seconds 8 " : "--max-seconds 30 ";
  for (const Words& more : {Words{}, Words{"--max-seconds=60"}, Words{"--truncate"}}) {
    EXPECT_THAT(try_finetune(dir / "two.csv", 1, more).err,
                AllOf(HasSubstr("row 3"), HasSubstr("35.5 s long"), HasSubstr(flag)));
  }
  const Outcome asked = try_finetune(dir / "two.csv", 1, {"--max-seconds=8"});
  EXPECT_EQ(asked.status, 0);
  EXPECT_THAT(asked.err, HasSubstr("Leaving out 1 of 2 clips"));
  // A clip of just the window's length passes, and so changes the run's data.
  write_clip(44100 * (is_whisper() ? 8 : 30));
  EXPECT_THAT(try_finetune(dir / "two.csv", 2).err, HasSubstr("not of 2 clips"));
}

TEST_P(Finetune, TheOutputHasItsDtypeAndOnlyTheModelsFiles) {
  namespace fs = std::filesystem;
  copy_model();
  patch("model/config.json", R"({"dtype": "float16", "torch_dtype": "float16"})");
  fs::permissions(dir / "model/config.json", fs::perms::owner_read);
  for (const char* name : {"token.txt", "trainer_state.json"}) write_file(model + "/" + name, "{}");
  finetune("out", 1, {});
  for (const fs::directory_entry& file : fs::directory_iterator(model)) {
    const std::string name = file.path().filename();
    EXPECT_EQ(fs::exists(dir / ("out/" + name)), read_file(file) != "{}") << name;
  }
  const hub::Json config = hub::Json::read(dir / "out/config.json");
  EXPECT_EQ(config["dtype"].text(), "float32");
  EXPECT_EQ(config["torch_dtype"].text(), "float32");
  EXPECT_EQ(fs::status(dir / "out/config.json").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_P(Finetune, ASecondJobIsRefusedTheSameOut) {
  const Words command{build_dir() / "bin/tenon-speech",
                      "finetune",
                      "--model",
                      model,
                      "--device=cpu:0",
                      "--data",
                      manifest(),
                      "--out",
                      dir / "out",
                      "--steps=1000000000",
                      "--checkpoint-every=1000000000"};
  Words brief = command;
  brief.end()[-2] = "--steps=1";
  const Outcome second = run_beside(command, brief);
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.err, HasSubstr(dir / "out/checkpoints"));
  EXPECT_FALSE(std::filesystem::exists(dir / "out/config.json"));
}

TEST_P(WhisperFinetune, TheLanguageIsTheFlagsOrTheRunsOrTheModelsAndIsRecorded) {
  const auto language_of = [&](const std::string& out) {
    return hub::Json::read(dir / (out + "/generation_config.json"))["language"].text();
  };
  prompt = "";
  const std::vector<double> english = losses(finetune("english", 3, {"--language=en"}));
  const std::vector<double> german = losses(finetune("german", 3, {"--language=German"}));
  EXPECT_NE(english, german);
  EXPECT_EQ(language_of("english"), "en");
  EXPECT_EQ(language_of("german"), "de");

  copy_model();
  patch("model/generation_config.json", R"({"forced_decoder_ids": [[1, 259], [2, 260]]})");
  EXPECT_EQ(losses(finetune("own", 3, {})), german);
  EXPECT_EQ(language_of("own"), "de");
  finetune("parts", 1, {"--language=en"});
  EXPECT_EQ(losses(finetune("parts", 3, {})), std::vector(english.begin() + 1, english.end()));
  EXPECT_FALSE(hub::Json::read(dir / "parts/generation_config.json")["forced_decoder_ids"]);
}

// The tiny tokenizer has no <|translate|>, so a token that it does have stands in for that.
TEST_P(WhisperFinetune, TheOutputHasTheLanguageAndTaskOnWhichTheLabelsAgree) {
  copy_model();
  patch("model/generation_config.json",
        R"({"language": "en", "task": "transcribe", "task_to_id": {"translate": 261}})");
  const auto recorded = [&](const std::string& first, const std::string& second) {
    std::filesystem::remove_all(dir / "out");
    write_file(dir / "two.csv", "audio,text\n" + clips[0].audio + "," + first + "he\n" +
                                    clips[1].audio + "," + second + "he\n");
    report_of(try_finetune(dir / "two.csv", 1));
    const hub::Json file = hub::Json::read(dir / "out/generation_config.json");
    return file["language"].text_or("-") + " " + file["task"].text_or("-");
  };
  const std::string german = "<|de|><|transcribe|><|notimestamps|>";
  const std::string translated = "<|de|><|notimestamps|>";
  EXPECT_EQ(recorded(german, german), "de transcribe");
  EXPECT_EQ(recorded(translated, translated), "de translate");
  EXPECT_EQ(recorded(german, translated), "de -");
  EXPECT_EQ(recorded(german, ""), "- transcribe");
  EXPECT_EQ(recorded(translated, ""), "- -");
  const auto tuned = speech::load_model(open_device("cpu").create_stream(), {.model = dir / "out"});
  EXPECT_TRUE(tuned->detects_language());
  const hub::Json forced =
      hub::Json::read(dir / "out/generation_config.json")["forced_decoder_ids"];
  EXPECT_EQ(forced.list().at(1).list().at(1).integer(), 260);  // <|transcribe|>
}

TEST_P(WhisperFinetune, EvaluationFollowsEachTranscriptsOwnPrompt) {
  copy_model();
  std::string rows;
  std::set<std::string> texts;
  for (const auto& [task, start] :
       {std::pair<std::string, std::string>{"translate", "<|de|><|notimestamps|>"},
        {"transcribe", "<|de|><|transcribe|><|notimestamps|>"}}) {
    patch("model/generation_config.json",
          R"({"language": "de", "task_to_id": {"translate": 261}, "task": ")" + task + "\"}");
    const std::string text = transcribed({clips[1].audio})["texts"].list().at(0).text();
    texts.insert(text);
    rows += nlohmann::json{{"audio", clips[1].audio}, {"text", start + text}}.dump() + "\n";
  }
  ASSERT_EQ(texts.size(), 2U);
  write_file(dir / "eval.jsonl", rows);
  const hub::Json report = finetune("out", 1, {"--eval", dir / "eval.jsonl"});
  EXPECT_EQ(report["word_error_rates"].list().at(0).number(), 0);
}

// Training state 1 says "en" for a run without --language, whatever its prompts are.
TEST_P(WhisperFinetune, TheLanguageOfACheckpointDoesNotOverruleTheLabels) {
  const std::string data = dir / "one.csv";
  write_file(data, "audio,text\n" + clips[0].audio + ",<|de|><|transcribe|><|notimestamps|>he\n");
  report_of(try_finetune(data, 1, {"--language=en"}));
  std::filesystem::remove(dir / "out/generation_config.json");
  report_of(try_finetune(data, 2));
  EXPECT_EQ(hub::Json::read(dir / "out/generation_config.json")["language"].text(), "de");
}

// Swapping the two tokens' names swaps what the model hears, so one of the runs is not in English.
TEST_P(WhisperFinetune, ALanguageThatNothingNamesIsDetected) {
  copy_model();
  prompt = "";
  std::set<std::string> languages;
  for (const std::string out : {"first", "second"}) {
    const std::vector<double> detected = losses(finetune(out, 1, {}));
    const std::string language =
        hub::Json::read(dir / (out + "/generation_config.json"))["language"].text();
    EXPECT_EQ(losses(finetune(out + "-told", 1, {"--language", language})), detected);
    languages.insert(language);
    patch("model/generation_config.json", R"({"lang_to_id": {"<|en|>": 259, "<|de|>": 258}})");
  }
  EXPECT_THAT(languages, ::testing::ElementsAre("de", "en"));
}

// In transformers, the model prefers token 10 for the first clip, and 14 for the second.
TEST_P(WhisperFinetune, ClipsThatSoundLikeSeveralLanguagesNeedTheirOwnPrompts) {
  copy_model();
  patch("model/generation_config.json", R"({"lang_to_id": {"<|en|>": 10, "<|de|>": 14}})");
  const auto attempt = [&](const std::string& text) {
    write_file(dir / "two.csv",
               "audio,text\n" + clips[0].audio + "," + text + "\n" + clips[1].audio + "," + text);
    return try_finetune(dir / "two.csv", 1);
  };
  EXPECT_THAT(attempt("he").err,
              AllOf(HasSubstr("de in 1, en in 1 of 2 clips"), HasSubstr("Give --language")));
  EXPECT_EQ(attempt("<|de|><|transcribe|><|notimestamps|>he").status, 0);
  EXPECT_FALSE(hub::Json::read(dir / "out/generation_config.json")["language"]);
}

TEST_P(WhisperFinetune, AudioThatChangesDuringTrainingIsAnError) {
  const auto loaded = speech::load_model(open_device("cpu").create_stream(), {.model = model});
  write_file(dir / "clip.wav", read_file(clips[0].audio));
  const speech::Clip clip = speech::measure_clips(*loaded, {{dir / "clip.wav", "he", "row 2"}})[0];
  EXPECT_FALSE(example_of(*loaded, clip).inputs.empty());
  write_file(dir / "clip.wav", read_file(clips[1].audio));
  EXPECT_THAT(thrown_by([&] { example_of(*loaded, clip); }), HasSubstr("clip.wav has changed"));
}

TEST_P(Finetune, ASignalSavesTheStepUnderWayAndTheRunGoesOnFromIt) {
  const Outcome outcome =
      run_and_signal("TERM", {build_dir() / "bin/tenon-speech", "finetune", "--model", model,
                              "--device=cpu:0", "--data", manifest(), "--out", dir / "parts",
                              "--steps=1000000000", "--checkpoint-every=1000000000"});
  EXPECT_EQ(outcome.status, 128 + SIGTERM);
  const std::vector<std::int64_t> saved = CheckpointFolder(dir / "parts/checkpoints").steps();
  ASSERT_EQ(saved.size(), 1U) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("step " + std::to_string(saved[0]) + " is saved"));
  const int further = static_cast<int>(saved[0]) + 2;
  const std::vector<double> whole = losses(finetune("whole", further, {}));
  EXPECT_EQ(losses(finetune("parts", further, {})), std::vector(whole.end() - 2, whole.end()));
}

TEST_P(Finetune, BadRowsAreNamedBeforeTrainingStarts) {
  const auto attempt = [&](const std::string& row, const Words& more = {}) {
    write_file(dir / "bad.csv", "audio,text\n" + clips[0].audio + ",fine\n" + row + "\n");
    Words words{"--data", dir / "bad.csv", "--steps", "1", "--out", dir / "out"};
    words.insert(words.end(), more.begin(), more.end());
    return speech("finetune", words);
  };
  const std::string too_long = clips[1].audio + "," + std::string(200, 'a');
  EXPECT_THAT(attempt("absent.wav,hello").err,
              AllOf(HasSubstr("bad.csv, row 3"), HasSubstr("absent.wav")));
  EXPECT_THAT(attempt(too_long).err, AllOf(HasSubstr("bad.csv, row 3"), HasSubstr("too long")));
  if (!is_whisper()) {
    EXPECT_THAT(attempt(clips[1].audio + ",caf\u00e9").err, HasSubstr("row 3: '\u00e9' is not in"));
  }
  EXPECT_THAT(attempt(too_long, {"--max-seconds", "1"}).err, HasSubstr("no clip to train on"));
  EXPECT_FALSE(std::filesystem::exists(dir / "out"));
  EXPECT_THAT(attempt(too_long, {"--min-seconds", "4"}).err, HasSubstr("Leaving out 1 of 2 clips"));
  std::filesystem::remove_all(dir / "out");
  EXPECT_EQ(attempt(too_long, {"--truncate"}).status, 0);
  std::filesystem::remove_all(dir / "out/checkpoints");
  EXPECT_THAT(attempt(too_long, {"--truncate"}).err, HasSubstr("would be overwritten"));
}

TEST_P(Finetune, AnEmptyOutIsNotTheCurrentFolder) {
  const Outcome outcome = speech("finetune", {"--data", dir / "absent", "--steps=1", "--out", ""});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("--out: the path is empty"));
}

INSTANTIATE_TEST_SUITE_P(Tiny, Finetune, tiny_models);
INSTANTIATE_TEST_SUITE_P(Tiny, WhisperFinetune, ::testing::Values("tiny-whisper"));
INSTANTIATE_TEST_SUITE_P(LongReal, RealFinetune, real_models);

}  // namespace
}  // namespace tenon::testing
