// The forms of a prompts file.
#include "generate/prompts.hpp"

#include "support/support.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Each prompt as "text/max_tokens", or its error.
std::vector<std::string> read_back(const std::string& name, const std::string& bytes) {
  const TempDir dir;
  write_file(dir / name, bytes);
  std::vector<std::string> all;
  for (const auto& prompt : generate::read_prompts(dir / name, "", {.max_tokens = 9})) {
    const std::string read = prompt.text + "/" + std::to_string(prompt.max_tokens.value_or(0));
    all.push_back(prompt.error.empty() ? read : prompt.error);
  }
  return all;
}

TEST(Prompts, RequestsReadTheSameAsLinesAndAsAList) {
  const std::string a = R"({"prompt": "\u00e9", "max_tokens": NaN})";
  const std::string b = R"({"prompt": "b", "max_tokens": 4.0})";
  for (const char* name : {"p.json", "p.JSONL", "p.txt"}) {
    for (const std::string& bytes :
         {a + "\n" + b, "[" + a + ", " + b + "]", "\n[\r\n  " + a + ",\r\n  " + b + "\r\n]\r\n"}) {
      EXPECT_THAT(read_back(name, bytes), ElementsAre("é/9", "b/4")) << name << bytes;
    }
    EXPECT_THAT(read_back(name, "{\n  \"prompt\": \"a\"\n}\n"), ElementsAre("a/9"));
  }
}

TEST(Prompts, AListOfTextsIsOneUnderAnyName) {
  for (const char* name : {"p.json", "p.txt", "stdin"}) {
    for (const char* bytes : {R"(["a","b"])", "[\r\n  \"a\",\r\n  \"b\"\r\n]\r\n"}) {
      EXPECT_THAT(read_back(name, bytes), ElementsAre("a/9", "b/9")) << name << bytes;
    }
  }
}

TEST(Prompts, PlainLinesMayBeginWithABracket) {
  EXPECT_THAT(read_back("p.txt", "[INST] a \"prompt\"\n{\n[1, 2]"),
              ElementsAre("[INST] a \"prompt\"/9", "{/9", "[1, 2]/9"));
  EXPECT_THAT(read_back("p.txt", R"(["a"] is a list of)"), ElementsAre(R"(["a"] is a list of/9)"));
}

TEST(Prompts, ABadRequestOfAListIsNamedAndABrokenListIsRefused) {
  EXPECT_THAT(read_back("p.json", R"([{"prompt": "a", "temperature": Infinity}, "b"])"),
              ElementsAre(HasSubstr("p.json: request 1: temperature is"), "b/9"));
  EXPECT_THAT(thrown_by([] { read_back("p.txt", "[\n{\"prompt\": \"a\"},\n"); }),
              HasSubstr("p.txt: not valid JSON"));
  EXPECT_THAT(thrown_by([] { read_back("p.json", "// note\n[\n\"a\"\n]"); }),
              HasSubstr("p.json: not valid JSON"));
  EXPECT_THAT(thrown_by([] { read_back("p.json", "[]"); }), HasSubstr("has no prompts"));
}

}  // namespace
}  // namespace tenon::testing
