// Each reader past its limits, and large inputs below them, with little memory.
#include "generate/changed_folder.hpp"
#include "generate/request.hpp"
#include "support/memory_cap.hpp"

namespace tenon::testing {
namespace {

using namespace generate;
using nlohmann::json;
using ::testing::HasSubstr;

constexpr std::uint64_t cap = 160 << 20;

std::string repeated(const std::string& part, std::size_t count) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += part;
  return text;
}

std::string refusal(const TempDir& folder, const std::string& text = "a", bool chat = true) {
  const Prompt prompt{.text = text};
  return thrown_under_cap(
      cap, [&] { RequestMaker(folder.path(), LlamaConfig(folder.path()), chat).make(prompt); });
}

std::string prompts_refusal(const std::string& bytes) {
  const TempDir dir;
  write_file(dir / "p.json", bytes);
  return thrown_under_cap(cap, [&] { read_prompts(dir / "p.json", "", {}); });
}

json splitting(const std::string& pattern, std::size_t times = 1) {
  json steps(times,
             {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}});
  return {{"tokenizer.json", {{"pre_tokenizer", {{"pretokenizers", steps}}}}}};
}

TEST(Limits, EachFileOfAFolderIsRefusedWhenDeepHugeOrEndless) {
  for (const std::string name :
       {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
    const ChangedFolder folder(json::object());
    write_file(folder / name, "{{" + repeated("[", 200'000) + "}}");
    EXPECT_THAT(refusal(folder), HasSubstr("levels of nesting")) << name;
    std::filesystem::resize_file(folder / name, 1U << 30);
    EXPECT_THAT(refusal(folder), HasSubstr(name + " is larger than the limit"));
    std::filesystem::remove(folder / name);
    std::filesystem::create_symlink("/dev/zero", folder / name);
    EXPECT_THAT(refusal(folder), HasSubstr(name + " is not a text file"));
  }
}

TEST(Limits, OfAPromptsFile) {
  EXPECT_THAT(thrown_under_cap(cap, [] { read_prompts("/dev/zero", "", {}); }),
              HasSubstr("not a text file"));
  EXPECT_THAT(prompts_refusal(repeated("{\"\n", most_prompts + 1)), HasSubstr("1048576 lines"));
  EXPECT_THAT(prompts_refusal("[" + repeated("1,", most_prompts) + "1]"),
              HasSubstr("1048576 requests"));
  EXPECT_THAT(prompts_refusal("[" + repeated(repeated("1,", 4096), 4096)),
              HasSubstr("16777216 values"));
  EXPECT_EQ(prompts_refusal("[" + repeated("{},", 20'000) + "{}]"), "nothing was thrown");
}

TEST(Limits, OfATokenizer) {
  const std::string run(100'000, 'a');
  const std::pair<json, std::string> cases[]{
      {splitting("a", 65), "64 splitters"},
      {splitting(run), "16 KiB"},
      {splitting("(a+)+[bc]"), "backtracks past the limit"},
      {splitting("(?:a|c)*[bd]|a"), "backtracks past the limit"},
      {splitting("("), "it is no pattern"},
      {{{"tokenizer_config.json", {{"pad_token", run}}}}, "256 bytes"},
      {{{"generation_config.json", {{"stop_strings", run}}}}, "1024 bytes"},
      {{{"tokenizer.json", {{"model", {{"vocab", {{"far", 1 << 24}}}}}}}}, "context length"}};
  for (const auto& [patch, expected] : cases) {
    EXPECT_THAT(refusal(ChangedFolder(patch), run, false), HasSubstr(expected));
  }
  const ChangedFolder plain(json::object());
  EXPECT_THAT(refusal(plain, std::string(9 << 20, 'a')), HasSubstr("limit of 8 MiB"));
  EXPECT_THAT(refusal(plain, repeated(" ", 100'000) + repeated("<", 50'000)),
              HasSubstr("context length"));
}

TEST(Limits, OfAChatTemplate) {
  const std::string cases[][2]{
      {repeated("a", 300'000), "256 KiB"},
      {repeated("{% if 1 %}", 10'000), "64 levels"},
      {"{{ " + repeated("not ", 10'000) + "}}", "64 levels"},
      {"{{ 1" + repeated("+1", 10'000) + " }}", "256 operations"},
      {"{% set a = 'a' %}" + repeated("{% set a = a + a %}", 64), "limit on a template's work"},
      {"{% set a = [1] %}" + repeated("{% set a = a + a %}", 64), "limit on a template's work"},
      {repeated("{% for a in [1, 2] %}", 40) + repeated("{% endfor %}", 40),
       "limit on a template's work"}};
  for (const auto& [source, expected] : cases) {
    const ChangedFolder folder(json{{"tokenizer_config.json", {{"chat_template", source}}}});
    EXPECT_THAT(refusal(folder), HasSubstr(expected));
  }
}

}  // namespace
}  // namespace tenon::testing
