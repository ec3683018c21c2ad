// tenon-generate as a user runs it.
#include "generate/models.hpp"
#include "hub/json.hpp"
#include "support/devices.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using hub::Json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Outcome run_program(std::vector<std::string> words, const std::string& model = tiny_model(),
                    const std::string& setting = "TENON_DEVICE=cpu") {
  words.insert(words.begin(), {setting, "TENON_PLUGIN_PATH=" + test_plugin_dir().string(),
                               build_dir() / "bin/tenon-generate", "--model", model});
  return run(words);
}

std::vector<std::string> strings(const Outcome& outcome, const std::string& key) {
  std::vector<std::string> texts;
  for (const Json& text : Json::parse(outcome.out, "stdout")[key].list()) {
    texts.push_back(text.text());
  }
  return texts;
}

TEST(Program, GivesTheReferenceTextOnEachDeviceWithAndWithoutGraphs) {
  const Json reference = Json::read(data_dir() / "tiny.json")["chat"];
  for (const std::string device : {"cpu:0", "npusim:0", "minimal:0", "opencl:0", "vulkan:0"}) {
    if (device != "minimal:0" && !has_device(device)) continue;
    for (const bool graphs : {true, false}) {
      std::vector<std::string> words{"--prompt", reference["text"].text(), "--chat",
                                     "--json",   "--max-tokens=24",        "--device=" + device};
      if (!graphs) words.emplace_back("--no-graphs");
      const Outcome outcome = run_program(words, tiny_model(), "TENON_RECOMPILE=error");
      ASSERT_EQ(outcome.status, 0) << device << ": " << outcome.err;
      EXPECT_THAT(strings(outcome, "texts"), ElementsAre(reference["greedy"].text())) << device;
      EXPECT_EQ(Json::parse(outcome.out, "stdout")["graph_replays"].integer(), graphs ? 24 : 0);
    }
  }
}

TEST(Program, GivesTheSameTextsOnTheGeneralOperatorsAlone) {
  const TempDir dir;
  write_file(dir / "p.txt", R"({"prompt": "One, two, three, four"}
{"prompt": "a", "temperature": 2, "seed": 5}
{"prompt": "b c", "temperature": 3, "seed": 6, "top_k": 20, "top_p": 0.8}
)");
  const auto texts_on = [&](const std::string& device) {
    const Outcome outcome =
        run_program({"--prompts", dir / "p.txt", "--max-tokens=12", "--json", "--device", device},
                    tiny_model(), "TENON_FALLBACK=error");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return strings(outcome, "texts");
  };
  EXPECT_EQ(texts_on(general_npusim), texts_on("cpu:0"));
}

TEST(Program, OneLogitThatIsNoNumberIsAnError) {
  const TempDir dir;
  const std::string model = dir / "model";
  std::filesystem::copy(tiny_model(), model);
  const Stream stream = open_device("cpu").create_stream();
  const NamedTensors tensors = load(stream, model);
  const bool is_tied = !tensors.contains("lm_head.weight");
  fill(stream, tensors.at(is_tied ? "model.embed_tokens.weight" : "lm_head.weight").select(0, 7),
       NAN);
  save(stream, model + "/model.safetensors", tensors);
  const Outcome outcome = run_program({"--prompt", "One, two"}, model);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("logits have a NaN"));
}

TEST(Program, StreamsTheTextsOfAFileInOrder) {
  const TempDir dir;
  write_file(dir / "p.txt", "\xEF\xBB\xBFOne, two\r\n\r\n{ braces\r\n");
  const Outcome both = run_program({"--prompts", dir / "p.txt"});
  EXPECT_EQ(both.status, 0) << both.err;
  EXPECT_EQ(both.out, "[1] " + run_program({"--prompt", "One, two"}).out + "[2] " +
                          run_program({"--prompt", "{ braces"}).out);
}

TEST(Program, ReadsTextInTheEncodingThatIsNamed) {
  const TempDir dir;
  write_file(dir / "p.txt", "\xF3\xF2\xF0\xEE\r\n");
  EXPECT_THAT(run_program({"--prompts", dir / "p.txt"}).err,
              HasSubstr("p.txt is not UTF-8 at byte offset 0"));
  EXPECT_EQ(run_program({"--prompts", dir / "p.txt", "--encoding=cp1251"}).out,
            "[1] " + run_program({"--prompt=утро"}).out);
}

TEST(Program, BadRequestsAreNamedAndTheOthersFinish) {
  const TempDir dir;
  std::string long_prompt;
  for (int i = 0; i < 600; ++i) long_prompt += "q ";
  write_file(dir / "p.txt", R"({"prompt": "a", "temperature": 1, "seed": 5, "max_tokens": 9.0}
{"prompt": "a"

{"prompt": "a", "top_p": 2}
{"prompt": "a", "temp": 1}
{"text": "a"}
["a"]
{"prompt": ")" + long_prompt + R"("}
{"prompt": "a", "max_tokens": 9, "temperature": 1}
{"prompt": "a", "max_tokens": 9, "temperature": 1, "seed": null}
)");
  const Outcome outcome = run_program({"--prompts", dir / "p.txt", "--json"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(
      strings(outcome, "errors"),
      ElementsAre("", HasSubstr("p.txt:2: not valid JSON"), HasSubstr("p.txt:4: top_p is 2"),
                  HasSubstr("p.txt:5: temp is 1"), HasSubstr("p.txt:6: prompt is missing"),
                  HasSubstr("must be an object"), HasSubstr("context length of 512"), "", ""));
  EXPECT_THAT(outcome.err, HasSubstr("p.txt:8: the prompt has"));
  const Outcome alone =
      run_program({"--prompt=a", "--temperature=1", "--seed=5", "--max-tokens=9", "--json"});
  EXPECT_EQ(strings(outcome, "texts")[0], strings(alone, "texts")[0]);
  EXPECT_NE(strings(outcome, "endings").back(), "error");
}

TEST(Program, RunsFewerRequestsAtOnceUnderAMemoryLimit) {
  // The one long prompt makes every slot about 100 KiB, and the cache of all 64 too large.
  const TempDir dir;
  std::string prompts;
  for (int i = 0; i < 200; ++i) prompts += "q ";
  for (int i = 1; i < 64; ++i) prompts += "\n" + std::to_string(i);
  write_file(dir / "p.txt", prompts);
  const std::vector<std::string> words{"--prompts",      dir / "p.txt",       "--batch=64",
                                       "--max-tokens=3", "--device=npusim:0", "--json"};
  const Outcome unlimited = run_program(words);
  ASSERT_GT(Json::parse(unlimited.out, "stdout")["peak_live_bytes"].integer(), 4 << 20);
  const Outcome limited = run_program(words, tiny_model(), "TENON_MEMORY_LIMIT=4194304");
  ASSERT_EQ(limited.status, 0) << limited.err;
  EXPECT_EQ(strings(limited, "texts"), strings(unlimited, "texts"));
}

TEST(Program, SeedsDecideTheDraws) {
  const auto draw = [](const std::string& seed) {
    return run_program({"--prompt=a", "--temperature=5", "--seed=" + seed}).out;
  };
  EXPECT_EQ(draw("1"), draw("1"));
  EXPECT_NE(draw("1"), draw("2"));
}

TEST(Program, AModelThatCannotBeRunIsRefusedByName) {
  const std::string changes[][4]{
      {"config.json", R"("model_type": "llama")", R"("model_type": "gpt2")", "\"gpt2\""},
      {"config.json", "\"llama3\"", "\"yarn\"", "rope_type is \"yarn\""},
      {"config.json", "\"intermediate_size\": 48", "\"intermediate_size\": 64", "implies [64, 32]"},
      {"config.json", "\"num_hidden_layers\": 2", "\"num_hidden_layers\": 3", "no model.layers.2"},
      {"config.json", "{", "", "config.json: not valid JSON"},
      {"tokenizer.json", "\"BPE\"", "\"Unigram\"", "model.type is \"Unigram\""},
      {"tokenizer_config.json", "turn.role", "turn.role | wordwrap", "filter 'wordwrap'"},
      {"generation_config.json", "\"use_cache\": true", "\"num_beams\": 4", "num_beams is 4"},
      {"config.json", "\"llama\"", R"("a", "architectures": ["\u001b[2J"])", "not \uFFFD[2J"}};
  for (const auto& [file, from, to, expected] : changes) {
    const TempDir dir;
    std::filesystem::copy(tiny_model(), dir.path());
    std::string text = read_file(dir / file);
    write_file(dir / file, text.replace(text.find(from), from.size(), to));
    const Outcome outcome = run_program({"--prompt=a", "--chat"}, dir.path());
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(expected));
  }
}

TEST(Program, FindsAModelInTheHuggingFaceCache) {
  const TempDir home;
  const std::string setting = "HF_HUB_CACHE=" + home.path().string();
  EXPECT_THAT(run_program({"--prompt=a"}, "some/model", setting).err, HasSubstr("hf download"));
  const auto entry = home.path() / "models--some--model";
  std::filesystem::create_directories(entry / "refs");
  std::filesystem::create_directories(entry / "snapshots");
  std::filesystem::copy(tiny_model(), entry / "snapshots/abc");
  write_file(entry / "refs/main", "abc");
  EXPECT_EQ(run_program({"--prompt=a", "--device=cpu"}, "some/model", setting).status, 0);
}

TEST(Program, NumbersWithLeadingZerosAreDecimal) {
  const auto text = [](const std::string& seed, const std::string& tokens) {
    const Outcome outcome =
        run_program({"--prompt=a", "--temperature=1", "--seed", seed, "--max-tokens", tokens});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  EXPECT_EQ(text("010", "09"), text("10", "9"));
  EXPECT_NE(text("010", "09"), text("8", "9"));
}

TEST(Program, WrongUsageExitsWith2AndBadTextWith1) {
  for (const char* flag :
       {"--prompts=x", "--top-p=1.5", "--temperature=nan", "--max-tokens=0", "--batch=0",
        "--batch=0x10", "--seed=9223372036854775808", "--buckets=4:2", "--encoding=klingon"}) {
    EXPECT_EQ(run_program({"--prompt=a", flag}).status, 2) << flag;
  }
  EXPECT_EQ(run_program({}).status, 2);
  const Outcome outcome = run_program({"--prompt=\xFF"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("not valid UTF-8"));
}

}  // namespace
}  // namespace tenon::testing
