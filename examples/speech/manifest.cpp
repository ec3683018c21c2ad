#include "manifest.hpp"

#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <sstream>
#include <utility>

#include "common/text.hpp"
#include "hub/json.hpp"
#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_lines = 1 << 22;
constexpr std::size_t most_columns = 1 << 14;
constexpr std::size_t most_text_bytes = 1 << 20;

[[noreturn]] void refuse(const std::string& place, const std::string& problem) {
  throw Error(ErrorCode::bad_data, place + ": " + problem);
}

std::string place_of(const std::string& path, std::size_t line) {
  return path + ", row " + std::to_string(line);
}

// Calls `use` with each run of characters between white space, of which no-break spaces are a kind.
void for_each_word(std::string_view text, const auto& use) {
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  for (std::size_t begin = 0, next = 0; next < text.size();) {
    const std::size_t at = next;
    UChar32 c = 0;
    U8_NEXT_OR_FFFD(bytes, next, text.size(), c);  // NOLINT(bugprone-inc-dec-in-conditions)
    const bool is_space = u_isUWhiteSpace(c) != 0;
    const std::size_t end = is_space ? at : next;
    if ((is_space || next == text.size()) && begin < end) use(text.substr(begin, end - begin));
    if (is_space) begin = next;
  }
}

std::string_view trimmed(std::string_view text) {
  std::string_view kept;
  for_each_word(text, [&](std::string_view word) {
    kept = {kept.empty() ? word.begin() : kept.begin(), word.end()};
  });
  return kept;
}

std::string single_spaced(std::string_view text) {
  std::string spaced;
  for_each_word(text,
                [&](std::string_view word) { spaced.append(spaced.empty() ? "" : " ") += word; });
  return spaced;
}

// A name may really hold a backslash or a no-break space, so it is first tried as it is written.
std::string find_audio(const std::string& manifest, std::string_view written) {
  const fs::path folder = fs::path(manifest).parent_path();
  std::string name(written);
  std::string slashed = name;
  std::ranges::replace(slashed, '\\', '/');
  for (const std::string& other : {slashed, single_spaced(slashed)}) {
    std::error_code ignored;
    if (other != name && !fs::exists(folder / name, ignored)) name = other;
  }
  return folder / (name == "-" ? "./-" : name);  // not the standard input
}

Utterance make_utterance(const std::string& manifest, std::string_view audio, std::string_view text,
                         const std::string& place) {
  if (trimmed(audio).empty()) refuse(place, "it has no audio");
  if (text.size() > most_text_bytes) refuse(place, "its text is longer than the limit of 1 MiB");
  Utterance utterance{find_audio(manifest, trimmed(audio)), single_spaced(text), place};
  if (utterance.text.empty()) refuse(place, "it has no text");
  return utterance;
}

std::string column_name(const std::string& field) {
  std::string name(trimmed(field));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

struct Row {
  std::size_t line;
  std::vector<std::string> fields;  // without the empty ones at the end
  std::size_t width = 0;            // with them
};

class TableReader {
 public:
  TableReader(std::string_view text, char separator, const std::string& path)
      : text_(text), separator_(separator), path_(path) {}

  // The next row that is not blank.
  std::optional<Row> next() {
    while (at_ < text_.size()) {
      Row row{line_, {}};
      const std::size_t begin = at_;
      for (bool more = true; more; ++at_) {
        if (++row.width > most_columns) {
          refuse(place_of(path_, line_),
                 "it has more than the limit of " + std::to_string(most_columns) + " columns");
        }
        row.fields.push_back(field());
        more = at_ < text_.size() && text_[at_] == separator_;
      }
      line_ += static_cast<std::size_t>(std::ranges::count(text_.substr(begin, at_ - begin), '\n'));
      while (!row.fields.empty() && trimmed(row.fields.back()).empty()) row.fields.pop_back();
      if (!row.fields.empty()) return row;
    }
    return std::nullopt;
  }

 private:
  bool ends_field(std::size_t at) const {
    return at >= text_.size() || text_[at] == separator_ || text_[at] == '\n';
  }

  // Quotes count only if they enclose the whole field, as in a table that a program wrote.
  std::optional<std::string> quoted_field() {
    std::size_t at = text_.find_first_not_of(' ', at_);
    if (at == std::string_view::npos || text_[at] != '"') return std::nullopt;
    std::string value;
    for (++at; at < text_.size(); ++at) {
      if (text_[at] == '"' && text_.substr(++at, 1) != "\"") {
        at = std::min(text_.find_first_not_of(' ', at), text_.size());
        if (!ends_field(at)) break;
        at_ = at;
        return value;
      }
      value += text_[at];
    }
    return std::nullopt;
  }

  std::string field() {
    if (std::optional<std::string> value = quoted_field()) return *value;
    const std::size_t begin = at_;
    while (!ends_field(at_)) ++at_;
    return std::string(text_.substr(begin, at_ - begin));
  }

  std::string_view text_;
  char separator_;
  const std::string& path_;
  std::size_t at_ = 0;
  std::size_t line_ = 1;
};

// Whether a later line of a quoted text has a field that names a file, as a row of its own would.
bool swallows_rows(const std::string& path, const std::string& text, char separator) {
  const std::size_t line_end = text.find('\n');
  if (line_end == std::string::npos) return false;
  std::string rest = text.substr(line_end);
  std::ranges::replace(rest, separator, '\n');
  std::istringstream fields(rest);
  std::error_code ignored;
  for (std::string field; std::getline(fields, field);) {
    if (fs::is_regular_file(find_audio(path, trimmed(field)), ignored)) return true;
  }
  return false;
}

std::vector<Utterance> read_body(const std::string& path, TableReader& table, char separator,
                                 const Row& header, std::size_t audio, std::size_t words) {
  const std::string advice =
      std::string("; put quotes around a text that holds '") + separator + "'";
  std::vector<Utterance> utterances;
  // A row whose text spills into the next column may still fit, if its last column is empty.
  std::optional<Row> widest;
  std::size_t narrowest = SIZE_MAX;
  const auto refuse_width = [&](const Row& row, std::size_t count, std::size_t expected) {
    refuse(place_of(path, row.line), "it has " + std::to_string(count) +
                                         " fields, and the header " + std::to_string(expected) +
                                         advice);
  };
  while (const std::optional<Row> row = table.next()) {
    if (row->fields == header.fields) continue;  // tables that were joined
    const auto field = [&](std::size_t column) {
      return column < row->fields.size() ? row->fields[column] : "";
    };
    if (row->fields.size() > header.fields.size())
      refuse_width(*row, row->fields.size(), header.fields.size());
    narrowest = std::min(narrowest, row->width);
    if (!trimmed(field(words + 1)).empty() && (!widest || row->width > widest->width)) widest = row;
    const std::string place = place_of(path, row->line);
    utterances.push_back(make_utterance(path, field(audio), field(words), place));
    if (swallows_rows(path, field(words), separator)) {
      refuse(place,
             "its text opens a quote that takes in the rows after it; close it, or write it "
             "twice inside quotes");
    }
  }
  if (widest && widest->width > std::max(narrowest, header.width))
    refuse_width(*widest, widest->width, header.width);
  return utterances;
}

std::vector<Utterance> read_table(const std::string& path, std::string_view text) {
  for (const char separator : {',', '\t', ';'}) {
    TableReader table(text, separator, path);
    // A title, or Excel's "sep=;", may stand above the header.
    for (int tried = 0; tried < 10; ++tried) {
      const std::optional<Row> header = table.next();
      if (!header) break;
      std::vector<std::string> names;
      for (const std::string& field : header->fields) names.push_back(column_name(field));
      const auto column = [&](const char* name) {
        return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
      };
      if (std::max(column("audio"), column("text")) == names.size()) continue;
      if (std::ranges::count(names, "audio") + std::ranges::count(names, "text") > 2) {
        refuse(place_of(path, header->line), "two columns are named audio, or text");
      }
      return read_body(path, table, separator, *header, column("audio"), column("text"));
    }
  }
  refuse(
      path,
      "it needs a header that names the columns audio and text, or to be JSON from its first line");
}

Utterance read_object(const std::string& path, const hub::Json& object, const std::string& place) {
  std::optional<std::string> audio;
  std::optional<std::string> text;
  for (const auto& [key, value] : object.fields()) {
    const std::string name = column_name(key);
    if (name != "audio" && name != "text") continue;
    std::optional<std::string>& field = name == "audio" ? audio : text;
    if (field) refuse(place, "two fields are named " + name);
    // Hugging Face's data sets write audio as {"path": ...}.
    field = (name == "audio" && value.is_object() ? value["path"] : value).text();
  }
  return make_utterance(path, audio.value_or(""), text.value_or(""), place);
}

}  // namespace

std::vector<Utterance> parse_manifest(std::string_view text, const std::string& path) {
  if (std::cmp_greater(std::ranges::count(text, '\n'), most_lines)) {
    refuse(path, "it has more than the limit of " + std::to_string(most_lines) + " lines");
  }
  const std::size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string_view::npos) refuse(path, "it is empty");
  std::vector<Utterance> utterances;
  if (text[first] == '[') {
    for (const hub::Json& object : hub::Json::parse(text, path).list()) {
      utterances.push_back(read_object(path, object, place_of(path, utterances.size() + 1)));
    }
  } else if (text[first] == '{') {
    for (const examples::Line& line : examples::split_lines(text, path)) {
      const std::string place = place_of(path, line.number);
      utterances.push_back(read_object(path, hub::Json::parse(line.text, place), place));
    }
  } else {
    utterances = read_table(path, text);
  }
  if (utterances.empty()) refuse(path, "it has no rows");
  return utterances;
}

std::vector<Utterance> read_manifest(const std::string& path, const std::string& encoding) {
  return parse_manifest(examples::read_text_file(path, encoding), path);
}

}  // namespace tenon::speech
