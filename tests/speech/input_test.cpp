// Manifests, the collator and the word error rate.
#include <unistd.h>

#include <array>

#include "speech/collator.hpp"
#include "speech/manifest.hpp"
#include "speech/word_errors.hpp"
#include "support/memory_cap.hpp"

namespace tenon::testing {
namespace {

using namespace speech;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Manifest, IsReadAsPeopleSaveIt) {
  const TempDir dir;
  for (
      const char* text : {
          "audio,text\na.wav,\"say \"\"hi\"\", then\"\nsub/b c.wav,two\n",
          "\xef\xbb\xbfText;Speaker;AUDIO \r\n\r\n\"say \"\"hi\"\",\r\nthen\";x;a.wav\r\n;;\r\n "
          "two ;;sub\\b c.wav;",
          R"([{"audio": "a.wav", "text": "say \"hi\", then"}, {"audio": "sub/b c.wav", "text": "two"}])",
          "sep=;\naudio;text\na.wav;say \"hi\", then\nsub/b c.wav;two",
          "audio\ttext\ra.wav\tsay  \"hi\", then\rsub/b c.wav\t\"two\"\r",
          "{\"audio\": \"a.wav\", \"text\": \"say \\\"hi\\\", then\"}\n\n"
          "{\"Text\": \"two\", \"Audio\": {\"path\": \"sub/b c.wav\"}, \"id\": 2}",
      }) {
    write_file(dir / "m", text);
    const std::vector<Utterance> rows = read_manifest(dir / "m");
    ASSERT_EQ(rows.size(), 2U) << text;
    EXPECT_EQ(rows[0].audio, dir / "a.wav");
    EXPECT_EQ(rows[0].text, "say \"hi\", then");
    EXPECT_EQ(rows[1].audio, dir / "sub/b c.wav");
    EXPECT_EQ(rows[1].text, "two");
  }
}

TEST(Manifest, MayComeThroughAPipe) {
  for (const std::string text :
       {"audio,text\n/a.wav,one", R"({"audio": "/a.wav", "text": "one"})"}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    ASSERT_EQ(write(ends[1], text.data(), text.size()), std::ssize(text));
    close(ends[1]);
    EXPECT_EQ(read_manifest("/dev/fd/" + std::to_string(ends[0])).at(0).audio, "/a.wav");
    close(ends[0]);
  }
}

TEST(Manifest, MistakesNameTheRow) {
  const TempDir dir;
  for (const auto& [text, cause] :
       {std::pair{"", "is empty"},
        {"audio,text\n", "has no rows"},
        {"path,sentence\na,b\n", "columns audio and text"},
        {"audio,text\n\na,\"x\ny\"\nb,one, two\n", "row 5: it has 3 fields"},
        {"audio,text,who\na,one,\nb,one, two,\n", "row 3: it has 4 fields"},
        {R"({"audio": "a", "text": "b", "Text": "c"})", "two fields are named text"},
        {"audio,text\na,\xe4\xee\n", "--encoding"},
        {"audio,text\na\n", "row 2: it has no text"},
        {"audio\ttext\na\t\"Hello\nm\tand left\"\n", "row 2: its text opens a quote"},
        {"{\"text\": \"a\"}\n", "row 1: it has no audio"},
        {"{\"audio\": \"a\", \"text\": \"b\"}\n{oops\n", "row 2"}}) {
    write_file(dir / "m", text);
    EXPECT_THAT(thrown_by([&] { read_manifest(dir / "m"); }),
                AllOf(HasSubstr(dir / "m"), HasSubstr(cause)));
  }
}

TEST(Manifest, SpacesOfAnyKindArePlainInATextAndKeptInAFilesName) {
  const TempDir dir;
  write_file(dir / "9\u202fPM.wav", "");
  write_file(dir / "a b.wav", "");
  write_file(dir / "m",
             "audio\u00a0,text\n\u00a09\u202fPM.wav,\u00ab\u00a0oui\u202f!\u00a0\u00bb\u3000\n"
             "audio\u00a0,text\na\u00a0b.wav,non\n");
  const std::vector<Utterance> rows = read_manifest(dir / "m");
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].audio, dir / "9\u202fPM.wav");
  EXPECT_EQ(rows[0].text, "\u00ab oui ! \u00bb");
  EXPECT_EQ(rows[1].audio, dir / "a b.wav");
  EXPECT_EQ(parse_manifest("audio,text\n-,a", "m").at(0).audio, "./-");
}

TEST(Manifest, WhatIsPastALimitIsRefusedInLittleMemory) {
  const TempDir dir;
  std::string rows;
  for (int i = 0; i < 1 << 22; ++i) rows += "a,b\n";
  for (const auto& [text, cause] : {std::pair{rows, "limit of 4194304 lines"},
                                    {std::string(1 << 24, ','), "limit of 16384 columns"},
                                    {"a," + std::string(2 << 20, 'b'), "limit of 1 MiB"}}) {
    write_file(dir / "m", "audio,text\n" + text);
    EXPECT_THAT(thrown_under_cap(96 << 20, [&] { read_manifest(dir / "m"); }), HasSubstr(cause));
  }
  std::filesystem::resize_file(dir / "m", 1 << 30);
  EXPECT_THAT(thrown_under_cap(8 << 20, [&] { read_manifest(dir / "m"); }), HasSubstr("256 MiB"));
}

TEST(Collator, StripsTheStartTokenOfEachExampleAndPadsByLength) {
  const Collator collator{
      .input_buckets = Buckets({4, 8}), .label_buckets = Buckets({3, 6}), .start_token = 9};
  const std::vector<Example> examples{{{1, 2, 3}, 2, 1, {9, 5, 0, 9}}, {{4}, 1, 1, {0}}};
  const Tensors batch = collator.collate(open_device("cpu:0"), examples, 3);
  const auto integers = [&](BatchPart part) {
    const auto values = batch[part].read<std::int32_t>();
    return std::vector(values.begin(), values.end());
  };
  EXPECT_EQ(batch[inputs_part].shape(), (Shape{3, 4, 1}));
  EXPECT_EQ(batch[inputs_part].read<float>()[4], 4);
  EXPECT_THAT(integers(labels_part), ElementsAre(5, 0, 9, 0, -100, -100, -100, -100, -100));
  EXPECT_THAT(integers(label_lengths_part), ElementsAre(3, 1, 0));
  EXPECT_THAT(integers(early_frames_part), ElementsAre(2, 1, 0));
}

TEST(WordErrorRate, IsAllEditsOverAllWords) {
  EXPECT_DOUBLE_EQ(word_error_rate({"<s> It's so, Tom. </s>"}, {"IT'S SO TOM"}), 0);
  EXPECT_DOUBLE_EQ(word_error_rate({"\u201cdon\u2019t\u201d\u2014no"}, {"DON'T NO"}), 0);
  EXPECT_DOUBLE_EQ(word_error_rate({"a b c d", "e", "f g h"}, {"a x c", "e e", ""}), 6.0 / 8);
}

TEST(WordErrorRate, FoldsCaseAndPunctuationInEveryScript) {
  for (const auto& [written, heard] : {std::pair{"«Доброе утро», Иван!", "доброе утро иван"},
                                       {"¿Qué\u00a0tal? Straße", "QUE\u0301 TAL STRASSE"},
                                       {"Οδός· 'l’été'", "ΟΔΌΣ L'ÉTÉ"},
                                       {"İki ırmak", "iki IRMAK"},
                                       {"你好，世界。ＯＫ", "你好世界 ok"},
                                       {"नमस्ते। مرحبا، بك؟", "नमस्ते مرحبا بك"}}) {
    EXPECT_EQ(word_error_rate({written}, {heard}), 0) << written;
  }
  EXPECT_EQ(word_error_rate({"你好世界"}, {"你好世间"}), 0.25);
  EXPECT_EQ(word_error_rate({"côte काम"}, {"cote कम"}), 1);
}

}  // namespace
}  // namespace tenon::testing
