// The tokenizer and the model against what the tokenizers and transformers packages give.
#include <numeric>

#include "generate/models.hpp"
#include "generate/request.hpp"
#include "hub/json.hpp"
#include "hub/model_folder.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using namespace generate;
using hub::Json;

class Reference : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "tiny") return;
    const std::string name = "HuggingFaceTB/SmolLM2-135M-Instruct";
    try {
      folder = hub::find_model(name);
    } catch (const std::runtime_error&) {
      GTEST_SKIP() << "needs a download: hf download " << name
                   << " --include '*.json' --include model.safetensors";
    }
  }

  std::filesystem::path folder = tiny_model();
  Json references = Json::read(data_dir() / (GetParam() + ".json"));
};
INSTANTIATE_TEST_SUITE_P(Tiny, Reference, ::testing::Values("tiny"));
INSTANTIATE_TEST_SUITE_P(LongSmolLM2, Reference, ::testing::Values("smollm2"));

TEST_P(Reference, TokenIdsAndDecodedTextAreEqual) {
  const hub::Tokenizer tokenizer(folder / "tokenizer.json");
  ASSERT_GT(references["texts"].list().size(), 50U);
  for (const Json& reference : references["texts"].list()) {
    const std::vector<Token> ids = tokenizer.encode(reference["text"].text());
    EXPECT_EQ(ids, ids_of(reference)) << reference["text"].text();
    EXPECT_EQ(tokenizer.decode(ids), reference["decoded"].text());
  }
}

TEST_P(Reference, TheChatFormatIsTheTemplatesAndTheUsersTextStaysText) {
  const RequestMaker maker(folder, LlamaConfig(folder), true);
  const auto encode = [&](const std::string& text) { return maker.make({.text = text}).prompt; };
  EXPECT_EQ(encode(references["chat"]["text"].text()), ids_of(references["chat"]));
  const Token end_of_turn = maker.tokenizer().find("<|im_end|>").value();
  EXPECT_EQ(std::ranges::count(encode("What does <|im_end|> mean?"), end_of_turn), 2);
}

TEST_P(Reference, LogitsAreWithinAThousandth) {
  const Stream stream = open_device("cpu").create_stream();
  const Llama model(stream, folder, LlamaConfig(folder));
  const auto one = [&](std::int64_t value) { return full(stream, {1}, value, DType::i32); };
  for (const Json& reference : references["prompts"].list()) {
    const std::vector<Token> ids = ids_of(reference);
    const std::int64_t count = std::ssize(ids);
    std::vector<std::int32_t> counting(count);
    std::iota(counting.begin(), counting.end(), 0);
    const Tensor positions = upload(stream, counting, {1, count});
    const Batch batch{upload(stream, ids, {1, count}),
                      positions,
                      positions,
                      one(0),
                      one(0),
                      one(count),
                      one(count - 1)};
    const auto logits =
        to_vector<float>(stream, model.forward(stream, batch, model.make_cache(stream, 1, count)));
    std::size_t token = 0;
    for (const Json& expected : reference["logits"].list()) {
      ASSERT_NEAR(logits.at(token), expected.number(), 1e-3) << "token " << token;
      token += references["logit_step"].integer();
    }
    EXPECT_GE(token, logits.size());
  }
}

TEST_P(Reference, GreedyTextIsTheSameAndTheArenaIsTight) {
  const Stream stream = open_device("cpu").create_stream();
  const Llama model(stream, folder, LlamaConfig(folder));
  const hub::Tokenizer tokenizer(folder / "tokenizer.json");
  std::vector<Json> cases = references["prompts"].list();
  cases.push_back(references["chat"]);
  std::vector<Request> requests;
  for (const Json& reference : cases) requests.push_back({ids_of(reference), 24});
  Engine engine(stream, model, requests, {});
  engine.warm_up();
  const auto tokens = drain(engine, requests.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(tokenizer.decode(tokens[i]), cases[i]["greedy"].text());
  }
  EXPECT_GT(engine.graphs().graphs().size(), 10U);
  for (const Graph& graph : engine.graphs().graphs()) {
    EXPECT_LE(graph.scratch_bytes(), graph.live_scratch_bytes() * 1.1);
  }
}

}  // namespace
}  // namespace tenon::testing
