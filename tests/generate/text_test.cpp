// Reading text files, and showing text on a terminal.
#include "common/text.hpp"

#include "support/support.hpp"

namespace tenon::testing {
namespace {

using namespace examples;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

std::string read_back(const std::string& bytes, const std::string& encoding = {}) {
  const TempDir dir;
  write_file(dir / "file", bytes);
  return read_text_file(dir / "file", encoding, 1);
}

std::string refusal(const std::string& bytes, const std::string& encoding = {}) {
  return thrown_by([&] { read_back(bytes, encoding); });
}

TEST(TextFiles, AByteOrderMarkDecidesTheEncoding) {
  for (const std::string& bytes :
       {"\xEF\xBB\xBF\xC3\xA9t\r\nx\r\n"s, "\uFEFF\u00E9t\r\uFEFFx\r"s,
        "\xFF\xFE\xE9\0t\0\r\0\n\0x\0\n\0"s, "\xFE\xFF\0\xE9\0t\0\n\0x\0\n"s,
        "\xFF\xFE\0\0\xE9\0\0\0t\0\0\0\n\0\0\0x\0\0\0\n\0\0\0"s}) {
    EXPECT_EQ(read_back(bytes), "ét\nx\n");
    EXPECT_EQ(read_back(bytes, "windows-1251"), "ét\nx\n");
  }
  EXPECT_EQ(read_back(""), "");
}

TEST(TextFiles, OtherEncodingsAreReadOnlyWhenNamed) {
  const std::string cases[][3]{{"cp1251", "a,\xF3\xF2\xF0\xEE", "a,утро"},
                               {"shift_jis", "a\\\x82\xA8\x82\xCD", "a\\おは"},
                               {"gbk", "a,\xD4\xE7\xC9\xCF", "a,早上"},
                               {"windows-1252", "a,\x93\xE9\x94", "a,“é”"}};
  for (const auto& [encoding, bytes, text] : cases) {
    EXPECT_EQ(read_back(bytes, encoding), text);
    EXPECT_THAT(refusal(bytes),
                AllOf(HasSubstr("file is not UTF-8 at byte offset 2."), HasSubstr("--encoding")));
  }
  EXPECT_EQ(read_back("a\0b\0"s, "UTF-16LE"), "ab");
  EXPECT_THAT(refusal("a\0b\0"s), AllOf(HasSubstr("zero bytes"), HasSubstr("--encoding")));
  EXPECT_THAT(refusal("a\x82", "shift_jis"), HasSubstr("is not shift_jis at byte offset 1"));
  for (const char* name : {"", "klingon", "utf-16"}) EXPECT_FALSE(is_encoding(name)) << name;
  EXPECT_TRUE(is_encoding("latin-1"));
}

TEST(TextFiles, CharactersAndOffsetsCarryAcrossBlocks) {
  std::string text = "a", wide = "\xFF\xFE\x61\0"s;
  for (int i = 0; i < 20'000; ++i) {
    text += "😀é";
    wide += "\x3D\xD8\x00\xDE\xE9\0"s;
  }
  EXPECT_EQ(read_back(text), text);
  EXPECT_EQ(read_back(wide), text);
  EXPECT_THAT(refusal(text + "\xF0\x9F"), HasSubstr("offset 120001."));
  EXPECT_THAT(refusal(std::string(16383, 'a') + "\xE2\x82z"), HasSubstr("offset 16383."));
}

TEST(TextFiles, KeepLineNumbersAcrossBlankLines) {
  const std::vector<Line> lines = split_lines(read_back("a\r\n\r\n \t\r\n b"), "file", 2);
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_EQ(lines[1].number, 4U);
  EXPECT_EQ(lines[1].text, " b");
  EXPECT_EQ(thrown_by([] { split_lines("a\nb\nc", "file", 2); }),
            "file has more than the limit of 2 lines");
}

TEST(TextFiles, AreRefusedWithTheCause) {
  const TempDir dir;
  EXPECT_THAT(thrown_by([&] { read_text_file(dir / "absent", {}); }),
              AllOf(HasSubstr("absent"), HasSubstr("No such file")));
  EXPECT_THAT(thrown_by([&] { read_text_file(dir.path(), {}); }), HasSubstr("Is a directory"));
  EXPECT_THAT(thrown_by([] { read_text_file("/dev/zero", {}); }), HasSubstr("not a text file"));
  EXPECT_EQ(read_back(std::string(1 << 20, 'a')).size(), 1U << 20);
  EXPECT_THAT(refusal(std::string((1 << 20) + 1, 'a')), HasSubstr("limit of 1 MiB"));
}

TEST(Utf8, TextCannotCommandATerminalWhenPrinted) {
  EXPECT_EQ(printable("é😀\t\n\r\x1B[2J\xC2\x9B\x7F\xFF"),
            "é😀\t\n\uFFFD\uFFFD[2J\uFFFD\uFFFD\uFFFD");
}

TEST(Utf8, ACharacterSplitOverTokensIsHeldBackUntilItIsWhole) {
  std::string bytes = "a\xF0\x9F";
  EXPECT_EQ(take_whole_characters(bytes), "a");
  bytes += "\x98\x80\xC3";
  EXPECT_EQ(take_whole_characters(bytes), "😀");
  EXPECT_EQ(repair_utf8(bytes), "\uFFFD");
  EXPECT_EQ(repair_utf8("\xE2\x82 \xED\xA0\xC0"), "\uFFFD \uFFFD\uFFFD\uFFFD");
}

}  // namespace
}  // namespace tenon::testing
