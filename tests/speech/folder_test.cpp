// A model's folder means what it means to transformers, or is refused by the setting's name.
#include <nlohmann/json.hpp>

#include "checkpoint/file_calls.hpp"
#include "clips.hpp"
#include "speech/alphabet.hpp"
#include "speech/output_folder.hpp"
#include "speech/transcribe.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using namespace speech;
using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

class Folder : public ::testing::Test {
 protected:
  void SetUp() override {
    if (clips.empty()) GTEST_SKIP() << "needs the package pocketsphinx-testdata";
  }

  // A copy of a tiny model. `files` has a merge patch for each file to change.
  void make(const std::string& model, const json& files) const {
    std::filesystem::remove_all(folder);
    std::filesystem::copy(model_folder(model), folder);
    for (const auto& [name, patch] : files.items()) {
      const std::string text = read_file(folder + "/" + name);
      json file = json::parse(text.empty() ? "{}" : text);
      file.merge_patch(patch);
      write_file(folder + "/" + name, file.dump());
    }
  }

  // As store_head in make_references.py.
  void store_head(const std::string& how) const {
    const std::string embeddings = "model.decoder.embed_tokens.weight";
    NamedTensors tensors = load(stream, folder);
    const Tensor table = tensors.at(embeddings);
    tensors.emplace("proj_out.weight",
                    ops::multiply(stream, table, full(stream, {}, how == "own" ? -1 : 1)));
    if (how == "alone") tensors.erase(embeddings);
    save(stream, folder + "/model.safetensors", tensors);
  }

  std::string text(const std::string& language = "") const {
    const auto model = load_model(stream, {.model = folder, .language = language});
    return Transcriber(stream.device(), *model, 1, {clips[1].audio}).run().at(0).text;
  }

  const std::vector<SpokenClip> clips = librivox_clips();
  const Stream stream = open_device("cpu:0").create_stream();
  const TempDir dir;
  const std::string folder = dir / "model";
};

TEST_F(Folder, SettingsGiveTheTextOfTransformers) {
  const json cases = json::parse(read_file(source_dir() / "tests/speech/data/folders.json"));
  ASSERT_GT(cases.size(), 10U);
  for (const json& each : cases) {
    SCOPED_TRACE(each.dump());
    make(each.at("model"), each.at("files"));
    if (each.contains("head")) store_head(each.at("head"));
    EXPECT_EQ(text(), each.at("text").get<std::string>());
  }
}

TEST_F(Folder, OneScoreThatIsNoNumberIsAnError) {
  for (const auto& [model, head] : {std::pair{"tiny-wav2vec2", "lm_head.weight"},
                                    {"tiny-whisper", "model.decoder.embed_tokens.weight"}}) {
    make(model, json::object());
    const NamedTensors tensors = load(stream, folder);
    fill(stream, tensors.at(head).select(0, 7), NAN);
    save(stream, folder + "/model.safetensors", tensors);
    EXPECT_THAT(thrown_by([&] { text(); }), HasSubstr("scores are not numbers")) << model;
  }
}

TEST_F(Folder, OtherSettingsAreRefusedByName) {
  for (const auto& [model, file, key, value] : std::vector<std::array<std::string, 4>>{
           {"whisper", "generation", "repetition_penalty", "1.2"},
           {"whisper", "generation", "num_beams", "5"},
           {"whisper", "generation", "return_timestamps", "true"},
           {"whisper", "generation", "max_new_tokens", "0"},
           {"whisper", "generation", "language", R"("french")"},
           {"whisper", "generation", "task", R"("sing")"},
           {"whisper", "generation", "forced_decoder_ids", "[[1, 258], [3, 261]]"},
           {"whisper", "preprocessor", "chunk_length", "4"},
           {"whisper", "preprocessor", "dither", "0.1"},
           {"whisper", "preprocessor", "n_fft", "1000000"},
           {"wav2vec2", "preprocessor", "processor_class", R"("Wav2Vec2ProcessorWithLM")"},
           {"wav2vec2", "tokenizer", "tokenizer_class", R"("Wav2Vec2PhonemeCTCTokenizer")"},
           {"wav2vec2", "tokenizer", "pad_token", R"("[PAD]")"}}) {
    make("tiny-" + model, {{file + "_config.json", {{key, json::parse(value)}}}});
    EXPECT_THAT(thrown_by([&] { text(); }), HasSubstr(file + "_config.json: " + key));
  }
  make("tiny-whisper", {{"config.json", {{"tie_word_embeddings", false}}}});
  EXPECT_THAT(thrown_by([&] { text(); }), HasSubstr("have no proj_out.weight"));
}

// The tiny model writes a letter with each token. Three are too few to count as repeating.
TEST_F(Folder, AWindowThatFillsTheFoldersLimitIsHeardAgainInParts) {
  for (const char* key : {"max_length", "max_new_tokens"}) {
    make("tiny-whisper", {{"generation_config.json", {{key, 3}}}});
    const auto model = load_model(stream, {.model = folder});
    const Tensors batch = model->collator({1}).collate(
        stream.device(), std::vector{model->listen(std::vector(1000, 0.25F))}, 1);
    const Heard heard = model->transcribe(batch, 1).at(0);
    EXPECT_EQ(heard.ending, Heard::cut_short);
    EXPECT_EQ(heard.text.size(), 3U);
    const Transcript whole = Transcriber(stream.device(), *model, 1, {clips[1].audio}).run().at(0);
    EXPECT_GT(whole.text.size(), 10U);
    EXPECT_THAT(whole.cut, HasSubstr("ran out of tokens"));
  }
}

TEST_F(Folder, WeightsThatTransformersWouldReplaceOrChangeAreRefused) {
  for (const char* model : {"tiny-whisper", "tiny-wav2vec2"}) {
    for (const std::string key : {"transformers_weights", "quantization_config"}) {
      make(model, {{"config.json", {{key, "other"}}}});
      EXPECT_THAT(thrown_by([&] { text(); }), HasSubstr("config.json: " + key));
    }
    make(model, {{"adapter_config.json", {{"r", 8}}}});
    EXPECT_THAT(thrown_by([&] { text(); }), HasSubstr("adapter_config.json: an adapter"));
  }
}

TEST_F(Folder, TheOutputIsWrittenWhereAFolderCannotBeSynced) {
  make("tiny-wav2vec2", json::object());
  const auto model = load_model(stream, {.model = folder});
  const auto write = [&](const std::string& out, int error) {
    std::filesystem::create_directory(out);
    const FileWatch watch(dir.path(), [&](const FileCall& call) {
      return call.name == "sync" && std::filesystem::is_directory(call.path) ? error : 0;
    });
    OutputFolder(*model, {}, folder, out, false).write(stream);
  };
  write(dir / "network", EINVAL);
  EXPECT_EQ(Checkpoint(dir / "network").names(), Checkpoint(folder).names());
  EXPECT_THAT(thrown_by([&] { write(dir / "broken", EIO); }), HasSubstr("Input/output error"));
  EXPECT_FALSE(std::filesystem::exists(dir / "broken/model.safetensors"));
}

TEST_F(Folder, TheLanguageIsTheFlagsOrElseTheFoldersOrElseDetected) {
  make("tiny-whisper", json::object());
  const std::string english = text("en");
  const auto model = load_model(stream, {.model = folder});
  EXPECT_TRUE(model->detects_language());
  model->set_language("German");
  EXPECT_THAT(model->prompt_settings(),
              ElementsAre(Pair("language", "de"), Pair("task", "transcribe")));
  EXPECT_EQ(model->spell("a").at(1), 259);

  make("tiny-whisper", {{"generation_config.json", {{"language", "de"}}}});
  EXPECT_NE(text(), english);
  EXPECT_EQ(text("en"), english);
  EXPECT_THAT(thrown_by([&] { text("fr"); }), HasSubstr("no language 'fr'"));
}

TEST_F(Folder, ATiedHeadIsTrainedOnceAndSavedAsItWasStored) {
  for (const std::string how : {"alone", "twice", "own"}) {
    make("tiny-whisper", json::object());
    store_head(how);
    examples::Parameters parameters(stream, DType::f32);
    const auto model = load_model(stream, {.model = folder}, &parameters);
    const auto& trained = parameters.all();
    EXPECT_EQ(trained.count("proj_out.weight") + trained.count("model.decoder.embed_tokens.weight"),
              how == "own" ? 2U : 1U);
    EXPECT_EQ(model->weights().tensors().size(), Checkpoint(folder).names().size());
  }
}

TEST_F(Folder, TranscriptsAreSpelledInTheVocabularysOwnTokens) {
  write_file(dir / "vocab.json", R"({"[PAD]": 4, "_": 0, "ж": 1, "c": 2, "ch": 3})");
  write_file(dir / "tokenizer_config.json", R"({"pad_token": "[PAD]", "word_delimiter_token": "_",
    "added_tokens_decoder": {"5": {"content": "é"}}})");
  const Alphabet alphabet(dir.path(), hub::Json::parse("0", "the config"));
  EXPECT_THAT(alphabet.spell("Ж cchÉ"), ElementsAre(1, 0, 2, 3, 5));
  EXPECT_THAT(thrown_by([&] { alphabet.spell("[PAD]"); }), HasSubstr("'[' is not in"));

  make("tiny-wav2vec2", {{"tokenizer_config.json", {{"pad_token", "<s>"}}}});
  examples::Parameters parameters(stream, DType::f32);
  EXPECT_THAT(thrown_by([&] { load_model(stream, {.model = folder}, &parameters); }),
              HasSubstr("pad_token_id is 0"));
}

}  // namespace
}  // namespace tenon::testing
