// A model's folder means what it means to transformers, or is refused by name.
#include "generate/changed_folder.hpp"
#include "generate/request.hpp"

namespace tenon::testing {
namespace {

using namespace generate;
using nlohmann::json;
using ::testing::HasSubstr;
using Tokens = std::vector<Token>;

json references(const char* kind) {
  return json::parse(read_file(data_dir() / "folders.json"))[kind];
}

std::vector<Tokens> continuations(const std::filesystem::path& folder,
                                  const std::vector<Prompt>& prompts, bool chat = false) {
  const LlamaConfig config(folder);
  const RequestMaker maker(folder, config, chat);
  std::vector<Request> requests;
  requests.reserve(prompts.size());
  for (const Prompt& prompt : prompts) requests.push_back(maker.make(prompt));
  const Stream stream = open_device("cpu").create_stream();
  const Llama model(stream, folder, config);
  Engine engine(stream, model, requests, maker.complete({}));
  engine.warm_up();
  return drain(engine, requests.size());
}

std::string refusal(const json& patch, const Prompt& prompt = {.text = "a"}, bool chat = false) {
  return thrown_by([&] { continuations(ChangedFolder(patch).path(), {prompt}, chat); });
}

TEST(Folder, TokensAndTextAreThoseOfTransformers) {
  const json cases = references("folders");
  ASSERT_GT(cases.size(), 25U);
  for (const json& reference : cases) {
    SCOPED_TRACE(reference["patch"].dump());
    const ChangedFolder folder(reference["patch"]);
    const hub::Tokenizer tokenizer(folder / "tokenizer.json");
    std::vector<Prompt> prompts;
    std::vector<Tokens> made;
    for (const json& result : reference["results"]) {
      EXPECT_EQ(tokenizer.encode(result["text"].get<std::string>()), result["ids"].get<Tokens>());
      EXPECT_EQ(tokenizer.decode(result["ids"].get<Tokens>()),
                result["decoded"].get<std::string>());
      if (!result.contains("made")) continue;
      prompts.push_back({.text = result["text"]});
      made.push_back(result["made"]["ids"]);
    }
    EXPECT_EQ(continuations(folder.path(), prompts), made);
  }
}

TEST(Folder, ItsSamplingIsTheDefaultAndARequestOverridesIt) {
  const ChangedFolder folder(
      R"({"generation_config.json": {"do_sample": true, "temperature": 3, "top_p": 0.9}})"_json);
  const auto own = continuations(
      folder.path(), {{.text = "a", .seed = 1}, {.text = "a", .max_tokens = 9, .temperature = 0}});
  EXPECT_EQ(own,
            continuations(tiny_model(),
                          {{.text = "a", .temperature = 3, .top_k = 50, .top_p = 0.9, .seed = 1},
                           {.text = "a", .max_tokens = 9}}));
}

TEST(Folder, ATiedMatrixMayBeStoredUnderAnyOfItsNames) {
  const Stream stream = open_device("cpu").create_stream();
  const NamedTensors stored = load(stream, tiny_model().string());
  const auto text_with = [&](const std::vector<std::string>& names, bool tied, bool bare = false) {
    const ChangedFolder folder(json{{"config.json", {{"tie_word_embeddings", tied}}}});
    NamedTensors weights;
    for (const auto& [name, tensor] : stored) {
      if (name == "lm_head.weight" || name == "model.embed_tokens.weight") continue;
      weights.emplace(name.substr(bare ? 6 : 0), tensor);
    }
    for (const std::string& name : names) weights.emplace(name, stored.at("lm_head.weight"));
    save(stream, folder / "model.safetensors", weights);
    return continuations(folder.path(), {{.text = "The river", .max_tokens = 8}});
  };
  const auto right = text_with({"lm_head.weight", "model.embed_tokens.weight"}, false);
  EXPECT_EQ(text_with({"lm_head.weight"}, true), right);
  EXPECT_EQ(text_with({"model.embed_tokens.weight"}, true), right);
  EXPECT_EQ(text_with({"embed_tokens.weight"}, true, true), right);
  EXPECT_THAT(thrown_by([&] { text_with({"model.embed_tokens.weight"}, false); }),
              HasSubstr("no lm_head.weight"));
}

TEST(Folder, WhatIsNotObeyedIsRefusedByName) {
  const json refused = R"({
    "generation_config.json": {"no_repeat_ngram_size": 2, "min_new_tokens": 3, "max_length": 1,
      "bad_words_ids": [[5]], "suppress_tokens": [5], "repetition_penalty": 0, "top_p": 2},
    "config.json": {"sliding_window": 4, "is_causal": false, "partial_rotary_factor": 0.5,
      "rope_scaling": {"type": "linear"}, "layer_types": ["sliding_attention"], "head_dim": 7,
      "quantization_config": {"bits": 4}, "transformers_weights": "other.safetensors"},
    "tokenizer.json": {"normalizer": {"type": "NFC"}, "decoder": {"type": "Fuse"},
      "model": {"dropout": 0.1}},
    "tokenizer_config.json": {"split_special_tokens": true,
      "added_tokens_decoder": {"400": {"content": "x", "lstrip": true}}}})"_json;
  for (const auto& [file, fields] : refused.items()) {
    for (const auto& [name, value] : fields.items()) {
      EXPECT_THAT(refusal({{file, {{name, value}}}}), HasSubstr(file + ": " + name));
    }
  }
  EXPECT_THAT(
      refusal({{"generation_config.json", {{"min_p", 0.1}}}}, {.text = "a", .temperature = 1}),
      HasSubstr("min_p is 0.1"));
  EXPECT_THAT(refusal({{"adapter_config.json", {{"r", 8}}}}), HasSubstr("adapter_config.json"));
}

TEST(Chat, ThePromptIsThatOfTransformers) {
  const json cases = references("chats");
  ASSERT_GE(cases.size(), 5U);
  for (const json& reference : cases) {
    const ChangedFolder folder(reference["patch"]);
    const ChatFormat chat(folder.path(), hub::Tokenizer(folder / "tokenizer.json"));
    for (const json& result : reference["results"]) {
      EXPECT_EQ(chat.encode(result["text"]), result["ids"].get<Tokens>()) << reference["patch"];
    }
  }
}

TEST(Chat, ATemplateFileComesFirst) {
  const ChangedFolder folder(json::object());
  write_file(folder / "chat_template.jinja", "Q:\r\n{{ messages[0].content }}\r\n");
  const hub::Tokenizer tokenizer(folder / "tokenizer.json");
  EXPECT_EQ(tokenizer.decode(ChatFormat(folder.path(), tokenizer).encode("a")), "Q:\na");
}

TEST(Chat, WhatCannotBeRunExactlyIsRefused) {
  const std::string cases[][2]{
      {"\n{{ messages | tojson }}", "line 2 of the chat template uses filter 'tojson'"},
      {"{% raw %}", "has 'raw'"},
      {"{{ 1.5 }}", "has '5'"},
      {"{{ messages }}", "uses print"},
      {"{{ 'a' + missing }}", "uses operator '+'"},
      {"{{ raise_exception('no user turns') }}", "refuses: no user turns"},
      {"{% if true %}", "ends too soon"},
      {"{{ messages[0].content }}", "exactly once"},
      {"{{ messages[0].content | length }}", "cannot keep this prompt's special tokens"}};
  for (const auto& [source, expected] : cases) {
    const json patch{
        {"tokenizer_config.json", {{"chat_template", "{{ messages[0].content }}" + source}}}};
    EXPECT_THAT(refusal(patch, {.text = "<|im_end|>"}, true), HasSubstr(expected));
  }
}

}  // namespace
}  // namespace tenon::testing
