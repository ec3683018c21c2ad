#include "services/checkpoint/json.hpp"

#include <algorithm>
#include <exception>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "services/checkpoint/format.hpp"

namespace tenon::checkpoint {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;

class Walker final : public Json::json_sax_t {
 public:
  Walker(std::size_t size, const std::function<void(const JsonValue&)>& visit)
      : size_(size), visit_(visit) {}

  bool null() override { return show(Kind::null); }
  bool boolean(bool) override { return show(Kind::other); }
  bool number_integer(number_integer_t) override { return show(Kind::other); }
  bool number_unsigned(number_unsigned_t value) override {
    if (value > std::numeric_limits<std::int64_t>::max()) return show(Kind::other);
    return show(Kind::count, {}, static_cast<std::int64_t>(value));
  }
  bool number_float(number_float_t, const string_t&) override { return show(Kind::other); }
  bool string(string_t& text) override { return show(Kind::string, text); }
  bool binary(binary_t&) override { return show(Kind::other); }
  bool start_object(std::size_t) override { return enter(Kind::object); }
  bool start_array(std::size_t) override { return enter(Kind::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& text) override {
    path_.back() = text;
    return true;
  }
  bool parse_error(std::size_t position, const std::string& token,
                   const Json::exception&) override {
    if (position > size_) {
      refuse("has truncated JSON: more was expected after its " + std::to_string(size_) + " bytes");
    }
    const std::size_t shown = std::min<std::size_t>(token.size(), 40);
    refuse("has invalid JSON at byte " + std::to_string(position) + " of the text, near " +
           in_quotes(token.substr(token.size() - shown)));
  }

 private:
  bool show(Kind kind, std::string_view text = {}, std::int64_t count = 0) {
    visit_({path_, kind, text, count});
    return true;
  }
  bool enter(Kind kind) {
    if (path_.size() == max_json_depth) {
      refuse("has JSON that nests deeper than the limit of " + std::to_string(max_json_depth));
    }
    show(kind);
    path_.emplace_back();
    return true;
  }
  bool leave() {
    path_.pop_back();
    return true;
  }

  std::size_t size_;
  const std::function<void(const JsonValue&)>& visit_;
  std::vector<std::string> path_;
};

}  // namespace

void walk_json(std::string_view text, const std::function<void(const JsonValue&)>& visit) {
  // The library would take a zero byte for the end.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    refuse("has invalid JSON: byte " + std::to_string(zero + 1) + " of the text is zero");
  }
  Walker walker(text.size(), visit);
  Json::sax_parse(text.data(), text.data() + text.size(), &walker);
}

void walk_versioned_json(std::string_view text, std::string_view metadata,
                         const std::function<void(const JsonValue&)>& visit) {
  std::exception_ptr objection;
  walk_json(text, [&](const JsonValue& value) {
    if (value.path.size() == 2 && value.path[0] == metadata && value.path[1] == version_key &&
        value.kind == Kind::string && value.text != format_version) {
      throw Error(ErrorCode::unsupported, "is in version " + in_quotes(value.text) +
                                              " of Tenon's format, and this Tenon reads version " +
                                              format_version + "; use a newer one");
    }
    try {
      if (!objection) visit(value);
    } catch (const Error&) {
      objection = std::current_exception();
    }
  });
  if (objection) std::rethrow_exception(objection);
}

std::string json_of(const std::string& text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::all_of(text.begin(), text.end(), plain)) return '"' + text + '"';
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    throw Error(ErrorCode::invalid_argument,
                "cannot hold " + in_quotes(text) + ": names and metadata must be valid UTF-8");
  }
}

void check_written_size(std::size_t bytes) {
  if (bytes <= max_json_bytes) return;
  throw Error(ErrorCode::invalid_argument,
              "would have " + std::to_string(bytes) + " bytes of JSON, past the limit of " +
                  std::to_string(max_json_bytes) + "; save fewer tensors or less metadata in it");
}

}  // namespace tenon::checkpoint
