// The header of NumPy's .npy format.
#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "services/checkpoint/format.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::checkpoint {
namespace {

constexpr std::array<std::pair<std::string_view, DType>, 13> npy_dtypes{{
    {"b1", DType::boolean},
    {"u1", DType::u8},
    {"i1", DType::i8},
    {"u2", DType::u16},
    {"i2", DType::i16},
    {"u4", DType::u32},
    {"i4", DType::i32},
    {"u8", DType::u64},
    {"i8", DType::i64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"c8", DType::c64},
}};

[[noreturn]] void refuse_array(const std::string& kind) {
  throw Error(ErrorCode::unsupported,
              "holds " + kind + "; Tenon reads the dtypes b1, i1 to i8, u1 to u8, f2 to f8 and c8");
}

std::string kind_of_array(std::string_view code) {
  switch (code.empty() ? ' ' : code.front()) {
    case 'O':
      return "an object array, which is a pickle";
    case 'S':
    case 'U':
    case 'a':
      return "a string array";
    case 'V':
      return "a void array";
    case 'M':
    case 'm':
      return "a datetime or timedelta array";
    default:
      return "an array";
  }
}

// Reads the few forms of Python literal that a header has.
class DictReader {
 public:
  explicit DictReader(std::string_view text) : rest_(text) {}

  Entry read() {
    Entry entry;
    std::vector<std::string_view> keys;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      if (std::find(keys.begin(), keys.end(), key) != keys.end()) malformed("each key once");
      keys.push_back(key);
      expect(":");
      if (key == "descr") {
        read_dtype(entry);
      } else if (key == "fortran_order") {
        entry.column_major = take("True");
        if (!entry.column_major) expect("False");
      } else if (key == "shape") {
        read_shape(entry.shape);
      } else {
        refuse("has an .npy header with the unknown key " + in_quotes(key));
      }
      if (!take(",") && !next_is("}")) malformed("',' or '}'");
    }
    skip_space();
    if (!rest_.empty()) malformed("the end");
    if (keys.size() != 3) refuse("has an .npy header that lacks descr, fortran_order or shape");
    return entry;
  }

 private:
  [[noreturn]] void malformed(const std::string& expected) const {
    refuse("has a malformed .npy header: expected " + expected + " at " +
           in_quotes(rest_.substr(0, 20)));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool next_is(std::string_view token) {
    skip_space();
    return rest_.starts_with(token);
  }
  bool take(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) malformed("'" + std::string(token) + "'");
  }

  std::string_view string() {
    take("u");  // Python 2's mark for Unicode
    const bool opens = next_is("'") || next_is("\"");
    const std::size_t end = opens ? rest_.find(rest_.front(), 1) : std::string_view::npos;
    if (end == std::string_view::npos) malformed("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void read_dtype(Entry& entry) {
    if (next_is("[")) refuse_array("a structured array");
    const std::string_view descr = string();
    const bool has_order = descr.find_first_of("<>|=") == 0;
    const std::string_view code = descr.substr(has_order ? 1 : 0);
    for (const auto& [spelling, dtype] : npy_dtypes) {
      if (spelling != code) continue;
      entry.dtype = dtype;
      entry.big_endian = descr.front() == '>';
      return;
    }
    refuse_array(kind_of_array(code) + " (dtype " + in_quotes(descr) + ")");
  }

  void read_shape(Shape& shape) {
    expect("(");
    while (!take(")")) {
      std::int64_t extent = -1;
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent).ptr;
      if (extent < 0) malformed("an extent from 0 to 2^63 - 1");
      if (shape.size() == Shape::max_rank) {
        refuse("has an array whose rank is past the limit of " + std::to_string(Shape::max_rank));
      }
      shape.push_back(extent);
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      take("L");  // Python 2's mark for a long integer
      if (!take(",") && !next_is(")")) malformed("',' or ')'");
    }
  }

  std::string_view rest_;
};

}  // namespace

Header parse_npy(const Input& input) {
  require_size(input, 10, false);
  const std::string start = input.read(0, 8);
  if (!start.starts_with(npy_magic)) refuse("is not an .npy file");
  const int major = static_cast<unsigned char>(start[6]);
  if (major < 1 || major > 3) {
    throw Error(ErrorCode::unsupported, "is in version " + std::to_string(major) +
                                            " of the .npy format; Tenon reads versions 1 to 3");
  }
  const std::uint64_t text_start = major == 1 ? 10 : 12;
  require_size(input, text_start, false);
  const std::uint64_t length = little_endian(input.read(8, text_start - 8));
  if (length > max_npy_header_bytes) {
    refuse("declares a header of " + std::to_string(length) + " bytes, past the limit of " +
           std::to_string(max_npy_header_bytes) + "; only a structured array needs more");
  }
  Header header{.data_start = text_start + length};
  require_size(input, header.data_start, false);
  Entry entry = DictReader(input.read(text_start, length)).read();
  entry.bytes = packed_bytes(entry);
  require_size(input, header.data_start + entry.bytes, true);
  header.entries.push_back(std::move(entry));
  return header;
}

std::string write_npy(const Entry& entry) {
  const auto* known = std::find_if(npy_dtypes.begin(), npy_dtypes.end(),
                                   [&](const auto& pair) { return pair.second == entry.dtype; });
  const hal::DTypeFacts& facts = hal::facts_of(static_cast<tenon_dtype>(entry.dtype));
  if (known == npy_dtypes.end()) {
    throw Error(ErrorCode::unsupported, "cannot hold tensor " + in_quotes(entry.name) +
                                            ": the .npy format has no " + std::string(facts.name) +
                                            "; cast it to f32, or save it as safetensors");
  }
  std::string text = std::string("{'descr': '") + (facts.bits == 8 ? '|' : '<') +
                     std::string(known->first) + "', 'fortran_order': False, 'shape': (";
  for (const std::int64_t extent : entry.shape) text += std::to_string(extent) + ", ";
  text += ")}";
  text.append(-(10 + text.size() + 1) % 64, ' ');
  text += '\n';
  return std::string(npy_magic) + '\1' + '\0' + little_endian_bytes(text.size(), 2) + text;
}

}  // namespace tenon::checkpoint
