// JSON as Python writes it, and the settings of generation_config.json.
#include "hub/json.hpp"

#include "hub/generation_config.hpp"
#include "support/support.hpp"

namespace tenon::testing {
namespace {

using hub::Json;
using ::testing::HasSubstr;

Json parse(const std::string& text) { return Json::parse(text, "f"); }

TEST(Json, ReadsWhatPythonWrites) {
  const Json file = parse(R"({"a": NaN, "b": [Infinity, -Infinity], "c": "\"NaN\\", "c2": "NaN",
                              "d": 1, "d": 2, "e": "\ud83d\ude00", "f": 1e-05})");
  EXPECT_FALSE(file["a"]);
  EXPECT_EQ(file["b"].list()[0].number(), 1e308);
  EXPECT_EQ(file["b"].list()[1].number(), -1e308);
  EXPECT_EQ(file["c"].text(), "\"NaN\\");
  EXPECT_EQ(file["c2"].text(), "NaN");
  EXPECT_EQ(file["d"].integer(), 2);
  EXPECT_EQ(file["e"].text(), "😀");
  EXPECT_EQ(file["f"].number(), 1e-5);
}

TEST(Json, NaNIsNoSetting) {
  const TempDir dir;
  write_file(dir / "f", R"({"a": NaN})");
  EXPECT_THAT(thrown_by([&] { Json::read(dir / "f")["a"].number_or(1); }), HasSubstr("is \"NaN\""));
}

TEST(Json, AnErrorNamesTheWayToTheValue) {
  const Json file = parse(R"({"a": [0, {"b": true}]})");
  const Json inner = file["a"].list()[1];
  EXPECT_EQ(thrown_by([&] { inner["b"].text(); }), "f: a[1].b is true, but it must be a string");
  EXPECT_EQ(thrown_by([&] { inner["x"]["y"].number(); }),
            "f: a[1].x.y is missing, but it must be a number");
  EXPECT_EQ(thrown_by([&] { file.list(); }), "f: the whole is an object, but it must be a list");
}

TEST(Json, NestingIsLimited) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse(nested(128)).is_list());
  EXPECT_TRUE(parse('"' + nested(129) + '"').is_text());
  EXPECT_THAT(thrown_by([&] { parse(nested(129)); }), HasSubstr("limit of 128 levels"));
}

TEST(GenerationConfig, ASettingThatChangesTheOutputIsObeyedOrRefused) {
  const auto refusal = [](const std::string& text, bool sampling = false) {
    return thrown_by([&] { hub::refuse_other_settings(parse(text), {"task"}, sampling); });
  };
  EXPECT_EQ(
      refusal(R"({"task": "translate", "num_beams": 1, "repetition_penalty": 1.0, "min_p": 0.1,
                        "suppress_tokens": [], "do_sample": false, "use_cache": true, "own": 3})"),
      "nothing was thrown");
  EXPECT_THAT(refusal(R"({"num_beams": 4})"), HasSubstr("f: num_beams is 4"));
  EXPECT_THAT(refusal(R"({"forced_bos_token_id": 0})"), HasSubstr("forced_bos_token_id is 0"));
  EXPECT_THAT(refusal(R"({"min_p": 0.1})", true), HasSubstr("min_p is 0.1"));
}

}  // namespace
}  // namespace tenon::testing
