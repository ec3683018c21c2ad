#include "manifest.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <sstream>

#include "common/text.hpp"
#include "hub/json.hpp"
#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const std::string& place, const std::string& problem) {
  throw Error(ErrorCode::bad_data, place + ": " + problem);
}

std::string place_of(const std::string& path, std::size_t line) {
  return path + ", row " + std::to_string(line);
}

std::string plain_spaces(std::string text) {
  const std::string no_break_space = "\xc2\xa0";
  for (std::size_t at = 0; (at = text.find(no_break_space, at)) != std::string::npos;) {
    text.replace(at, no_break_space.size(), " ");
  }
  return text;
}

std::string trimmed(const std::string& field) {
  const std::string text = plain_spaces(field);
  const std::size_t first = text.find_first_not_of(" \t\n");
  return first == std::string::npos
             ? ""
             : text.substr(first, text.find_last_not_of(" \t\n") - first + 1);
}

std::string column_name(const std::string& field) {
  std::string name = trimmed(field);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

struct Row {
  std::size_t line;
  std::vector<std::string> fields;  // without the empty ones at the end
};

class TableReader {
 public:
  TableReader(std::string_view text, char separator) : text_(text), separator_(separator) {}

  // The next row that is not blank.
  std::optional<Row> next() {
    while (at_ < text_.size()) {
      Row row{line_, {}};
      const std::size_t begin = at_;
      for (bool more = true; more; ++at_) {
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
    if (fs::is_regular_file(fs::path(path).parent_path() / trimmed(field), ignored)) return true;
  }
  return false;
}

std::vector<Utterance> read_table(const std::string& path, const std::string& text) {
  for (const char separator : {',', '\t', ';'}) {
    TableReader table(text, separator);
    // A title, or Excel's "sep=;", may stand above the header.
    std::optional<Row> header;
    std::vector<std::string> names;
    const auto column = [&](const char* name) {
      return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
    };
    const auto found = [&] { return std::max(column("audio"), column("text")) < names.size(); };
    for (int tried = 0; tried < 10 && !found(); ++tried) {
      header = table.next();
      if (!header) break;
      names.clear();
      for (const std::string& field : header->fields) names.push_back(column_name(field));
    }
    if (!found()) continue;
    const std::size_t audio = column("audio");
    const std::size_t words = column("text");
    if (std::ranges::count(names, "audio") + std::ranges::count(names, "text") > 2) {
      refuse(place_of(path, header->line), "two columns are named audio, or text");
    }
    std::vector<Utterance> utterances;
    while (std::optional<Row> row = table.next()) {
      const std::string place = place_of(path, row->line);
      if (row->fields.size() > names.size()) {
        refuse(place, "it has " + std::to_string(row->fields.size()) + " fields, and the header " +
                          std::to_string(names.size()) + "; put quotes around a text that holds '" +
                          separator + "'");
      }
      row->fields.resize(names.size());
      if (swallows_rows(path, row->fields[words], separator)) {
        refuse(place,
               "its text opens a quote that takes in the rows after it; close it, or write it "
               "twice inside quotes");
      }
      utterances.push_back({row->fields[audio], row->fields[words], place});
    }
    return utterances;
  }
  refuse(path, "it needs a header that names the columns audio and text, or it must be JSON Lines");
}

Utterance read_object(const hub::Json& object, const std::string& place) {
  Utterance utterance{.place = place};
  for (const auto& [key, value] : object.fields()) {
    const std::string name = column_name(key);
    // Hugging Face's data sets write audio as {"path": ...}.
    if (name == "audio") utterance.audio = (value.is_text() ? value : value["path"]).text();
    if (name == "text") utterance.text = value.text();
  }
  return utterance;
}

std::vector<Utterance> read_rows(const std::string& path, const std::string& text) {
  const std::string content = trimmed(text);
  if (content.empty()) refuse(path, "it is empty");
  std::vector<Utterance> utterances;
  if (content.starts_with('[')) {
    for (const hub::Json& object : hub::Json::parse(text, path).list()) {
      utterances.push_back(read_object(object, place_of(path, utterances.size() + 1)));
    }
  } else if (content.starts_with('{')) {
    for (const examples::Line& line : examples::split_lines(text, path)) {
      const std::string place = place_of(path, line.number);
      utterances.push_back(read_object(hub::Json::parse(line.text, place), place));
    }
  } else {
    return read_table(path, text);
  }
  return utterances;
}

}  // namespace

std::vector<Utterance> read_manifest(const std::string& path, const std::string& encoding) {
  std::vector<Utterance> utterances = read_rows(path, examples::read_text_file(path, encoding));
  if (utterances.empty()) refuse(path, "it has no rows");
  for (Utterance& utterance : utterances) {
    std::string audio = trimmed(utterance.audio);
    if (audio.empty()) refuse(utterance.place, "it has no audio");
    std::error_code ignored;
    const fs::path folder = fs::path(path).parent_path();
    if (!fs::exists(folder / audio, ignored)) std::ranges::replace(audio, '\\', '/');
    utterance.audio = folder / audio;

    std::istringstream words(plain_spaces(utterance.text));
    utterance.text.clear();
    for (std::string word; words >> word;)
      utterance.text += (utterance.text.empty() ? "" : " ") + word;
    if (utterance.text.empty()) refuse(utterance.place, "it has no text");
  }
  return utterances;
}

}  // namespace tenon::speech
