// Running a template's tree. Each operation gives what Python would, or fails.
#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <deque>
#include <utility>
#include <variant>

#include "generate/jinja/syntax.hpp"

namespace tenon::generate::jinja {
namespace {

struct Undefined {
  bool operator==(const Undefined&) const = default;
};
struct Object;
using Number = std::int64_t;
using Value = std::variant<Undefined, std::nullptr_t, bool, Number, std::string, Object*>;
using Fields = std::map<std::string, Value>;

struct Object {
  std::string kind;  // "list", "dict", "namespace", "loop", "macro", or a function's name
  std::vector<Value> items;
  Fields fields;
};

template <typename T>
bool is(const Value& value) {
  return std::holds_alternative<T>(value);
}

bool is(const Value& value, std::string_view kind) {
  return is<Object*>(value) && std::get<Object*>(value)->kind == kind;
}

bool is_true(const Value& value) {
  if (const auto* object = std::get_if<Object*>(&value)) {
    if (is(value, "list")) return !(*object)->items.empty();
    return !is(value, "dict") || !(*object)->fields.empty();
  }
  if (is<std::string>(value)) return !std::get<std::string>(value).empty();
  return value == Value(true) || (is<Number>(value) && std::get<Number>(value) != 0);
}

class Renderer {
 public:
  Renderer(const std::map<std::string, std::string>& variables, const std::string& question)
      : work_left_((32 << 20) + 32 * question.size()) {
    Fields& globals = scopes_.emplace_back(variables.begin(), variables.end());
    for (const char* name : {"cycler", "dict", "joiner", "lipsum", "namespace", "range", "self",
                             "raise_exception", "strftime_now"}) {
      globals[name] = keep({name + std::string("()")});
    }
    const Value turn = keep({"dict", {}, {{"role", std::string("user")}, {"content", question}}});
    globals["messages"] = keep({"list", {turn}});
    globals["add_generation_prompt"] = true;
    globals["tools"] = globals["documents"] = nullptr;
  }

  void run(const Node& node) {
    const auto& [kind, text, parts, line, height] = node;
    spend(node, {});
    if (kind == "block") {
      for (const Node& part : parts) run(part);
    } else if (kind == "print") {
      output += printed(node, evaluate(parts[0]));
    } else if (kind == "if") {
      std::size_t at = 0;
      while (at + 1 < parts.size() && !is_true(evaluate(parts[at]))) at += 2;
      if (at < parts.size()) run(parts[std::min(at + 1, parts.size() - 1)]);
    } else if (kind == "for") {
      run_loop(node);
    } else if (kind == "set" && parts.size() == 1) {
      Value value = evaluate(parts[0]);
      scopes_.back()[text] = std::move(value);
    } else if (kind == "set") {
      object(node, look_up(text), "namespace").fields[parts[1].text] = evaluate(parts[0]);
    } else if (kind == "macro") {
      scopes_.back()[text] = keep({"macro"});
    } else if (kind == "generation") {
      run_in_scope(parts[0], {});
    } else {
      unsupported(node);
    }
  }

  std::string output;

 private:
  [[noreturn]] static void unsupported(const Node& node) {
    fail(node.line, "uses " + node.kind + (node.text.empty() ? "" : " '" + node.text + "'") +
                        " in a way that is not supported");
  }

  template <typename T>
  static const T& as(const Node& node, const Value& value) {
    if (!is<T>(value)) unsupported(node);
    return std::get<T>(value);
  }

  static Object& object(const Node& node, const Value& value, std::string_view kind) {
    if (!is(value, kind)) unsupported(node);
    return *std::get<Object*>(value);
  }

  static std::string printed(const Node& node, const Value& value) {
    if (is<Undefined>(value)) return "";
    if (is<std::nullptr_t>(value)) return "None";
    if (is<bool>(value)) return std::get<bool>(value) ? "True" : "False";
    if (is<Number>(value)) return std::to_string(std::get<Number>(value));
    return as<std::string>(node, value);
  }

  static bool equal(const Node& node, const Value& left, const Value& right) {
    if (is<Object*>(left) && is<Object*>(right)) unsupported(node);
    const auto counted = [](const Value& value) {
      return is<bool>(value) ? Value(Number{std::get<bool>(value) ? 1 : 0}) : value;
    };
    return counted(left) == counted(right);
  }

  // Objects live as long as the renderer does, so they may hold each other in any way.
  Value keep(Object made) { return &objects_.emplace_back(std::move(made)); }

  // Every value that is made or copied passes here, which bounds both time and memory.
  Value spend(const Node& node, Value value) {
    const std::size_t work =
        128 + node.text.size() + (is<std::string>(value) ? std::get<std::string>(value).size() : 0);
    if (work > work_left_) fail(node.line, "goes past the limit on a template's work");
    work_left_ -= work;
    return value;
  }

  Value look_up(const std::string& name) const {
    if (name == "true" || name == "True") return true;
    if (name == "false" || name == "False") return false;
    if (name == "none" || name == "None") return nullptr;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return {};
  }

  void run_in_scope(const Node& node, Fields scope) {
    scopes_.push_back(std::move(scope));
    run(node);
    scopes_.pop_back();
  }

  void run_loop(const Node& node) {
    const Value all = evaluate(node.parts[0]);
    if (is<Undefined>(all)) return;
    std::vector<Value> items;
    for (const Value& item : object(node, all, "list").items) {
      scopes_.push_back({{node.text, spend(node, item)}});
      if (is_true(evaluate(node.parts[1]))) items.push_back(item);
      scopes_.pop_back();
    }
    const Number count = std::ssize(items);
    Object& loop = *std::get<Object*>(keep({"loop"}));
    for (Number i = 0; i < count; ++i) {
      loop.fields = {{"index", i + 1},  {"index0", i},           {"first", i == 0},
                     {"length", count}, {"revindex", count - i}, {"last", i + 1 == count}};
      run_in_scope(node.parts[2], {{node.text, items[i]}, {"loop", &loop}});
    }
  }

  Value evaluate(const Node& node) { return spend(node, compute(node)); }

  Value compute(const Node& node) {
    const auto& [kind, text, parts, line, height] = node;
    if (kind == "string") return text;
    if (kind == "number") return Number{std::stoi(text)};
    if (kind == "name") return look_up(text);
    if (kind == "undefined") return {};
    if (kind == "not") return !is_true(evaluate(parts[0]));
    if (kind == "choose") return evaluate(parts[is_true(evaluate(parts[0])) ? 1 : 2]);
    if (kind == "logic") {
      const Value left = evaluate(parts[0]);
      return is_true(left) == (text == "or") ? left : evaluate(parts[1]);
    }
    if (kind == "call") return call(node);
    if (kind == "capture") {
      std::string before = std::exchange(output, {});
      run_in_scope(parts[0], {});
      return std::exchange(output, std::move(before));
    }
    std::vector<Value> in;
    in.reserve(parts.size());
    for (const Node& part : parts) in.push_back(evaluate(part));
    if (kind == "list") return keep({"list", std::move(in)});
    if (kind == "dict") {
      Fields fields;
      for (std::size_t i = 0; i < in.size(); i += 2)
        fields[as<std::string>(node, in[i])] = in[i + 1];
      return keep({"dict", {}, std::move(fields)});
    }
    if (kind == "operator") return operate(node, in[0], in[1]);
    if (kind == "item") return item(node, in[0], in[1]);
    if (kind == "slice") return slice(node, in);
    if (kind == "test" && in.size() == 1) return test(node, in[0]);
    if (kind == "filter") return filter(node, in);
    if (kind == "method") return method(node, in);
    unsupported(node);
  }

  bool contains(const Node& node, const Value& whole, const Value& part) {
    if (is<Undefined>(whole)) return false;
    if (is(whole, "dict")) {
      return std::get<Object*>(whole)->fields.contains(as<std::string>(node, part));
    }
    if (is<std::string>(whole)) {
      const std::string &text = std::get<std::string>(whole), &sought = as<std::string>(node, part);
      return memmem(text.data(), text.size(), sought.data(), sought.size()) != nullptr;
    }
    return std::ranges::any_of(object(node, whole, "list").items, [&](const Value& item) {
      return equal(node, spend(node, item), spend(node, part));
    });
  }

  Value operate(const Node& node, const Value& left, const Value& right) {
    const std::string& sign = node.text;
    if (sign == "==" || sign == "!=") return equal(node, left, right) == (sign == "==");
    if (sign == "in") return contains(node, right, left);
    if (sign == "~") return printed(node, left) + printed(node, right);
    if (sign == "+" && is<std::string>(left)) {
      return std::get<std::string>(left) + as<std::string>(node, right);
    }
    if (sign == "+" && is(left, "list")) {
      std::vector<Value> both;
      for (const Value& list : {left, right}) {
        for (const Value& item : object(node, list, "list").items)
          both.push_back(spend(node, item));
      }
      return keep({"list", std::move(both)});
    }
    const Number a = as<Number>(node, left), b = as<Number>(node, right);
    if (std::max(std::abs(a), std::abs(b)) > INT32_MAX) unsupported(node);
    if (sign[0] == '<') return a < b || (sign == "<=" && a == b);
    if (sign[0] == '>') return a > b || (sign == ">=" && a == b);
    if (sign == "+" || sign == "-") return sign == "+" ? a + b : a - b;
    if (sign == "*") return a * b;
    if (sign == "/" || b == 0) unsupported(node);
    const Number rest = (a % b + b) % b;
    return sign == "%" ? rest : (a - rest) / b;
  }

  static Value item(const Node& node, const Value& whole, const Value& key) {
    if (is(whole, "list")) {
      const std::vector<Value>& items = std::get<Object*>(whole)->items;
      Number index = as<Number>(node, key);
      if (index < 0) index += std::ssize(items);
      return index >= 0 && index < std::ssize(items) ? items[index] : Value();
    }
    // Python would find a dict's methods under these names.
    constexpr std::string_view methods[]{"copy", "fromkeys", "get", "items", "keys", "values"};
    const std::string& name = as<std::string>(node, key);
    const Fields& fields = as<Object*>(node, whole)->fields;
    if (std::ranges::count(methods, name) > 0 || name.starts_with('_')) unsupported(node);
    if (fields.contains(name)) return fields.at(name);
    if (!is(whole, "dict") && !is(whole, "namespace")) unsupported(node);
    return {};
  }

  Value slice(const Node& node, const std::vector<Value>& in) {
    const std::vector<Value>& items = object(node, in[0], "list").items;
    const Number count = std::ssize(items);
    const Number step = in.size() < 4 || is<std::nullptr_t>(in[3]) ? 1 : as<Number>(node, in[3]);
    if (step == 0) unsupported(node);
    const Number least = step > 0 ? 0 : -1, most = least + count;
    const auto bound = [&](const Value& given, Number otherwise) {
      if (is<std::nullptr_t>(given)) return otherwise;
      const Number index = as<Number>(node, given);
      return std::clamp(index < 0 ? index + count : index, least, most);
    };
    std::vector<Value> chosen;
    const Number end = bound(in[2], step > 0 ? most : least);
    for (Number i = bound(in[1], step > 0 ? least : most); step > 0 ? i < end : i > end;
         i += step) {
      chosen.push_back(spend(node, items[i]));
    }
    return keep({"list", std::move(chosen)});
  }

  static bool test(const Node& node, const Value& value) {
    const std::string& name = node.text;
    if (name == "defined" || name == "undefined")
      return is<Undefined>(value) != (name == "defined");
    if (name == "true" || name == "false") return value == Value(name == "true");
    if (name == "none") return is<std::nullptr_t>(value);
    if (name == "string") return is<std::string>(value);
    if (name == "mapping") return is(value, "dict");
    if (name != "iterable") unsupported(node);
    return is<Undefined>(value) || is<std::string>(value) || is(value, "list") ||
           is(value, "dict") || is(value, "loop");
  }

  static Value filter(const Node& node, const std::vector<Value>& in) {
    const std::string& name = node.text;
    if (name == "default" && (in.size() == 2 || in.size() == 3)) {
      const bool lacking =
          in.size() == 3 && is_true(in[2]) ? !is_true(in[0]) : is<Undefined>(in[0]);
      return in[lacking ? 1 : 0];
    }
    if (in.size() != 1) unsupported(node);
    if (name == "string") return printed(node, in[0]);
    if (name == "trim") return std::string(strip(printed(node, in[0]), true, true));
    if (name == "length" && is<std::string>(in[0])) {
      return std::ranges::count_if(std::get<std::string>(in[0]),
                                   [](char byte) { return (byte & 0xC0) != 0x80; });
    }
    object(node, in[0], "list");
    if (name == "length") return std::ssize(std::get<Object*>(in[0])->items);
    if (name != "first" && name != "last") unsupported(node);
    return item(node, in[0], Number{name == "first" ? 0 : -1});
  }

  static Value method(const Node& node, const std::vector<Value>& in) {
    const std::string& name = node.text;
    if (name == "get" && (in.size() == 2 || in.size() == 3)) {
      const Fields& fields = object(node, in[0], "dict").fields;
      const auto found = fields.find(as<std::string>(node, in[1]));
      return found != fields.end() ? found->second : in.size() == 3 ? in[2] : nullptr;
    }
    const std::string& text = as<std::string>(node, in[0]);
    if (in.size() == 1 && (name == "strip" || name == "lstrip" || name == "rstrip")) {
      return std::string(strip(text, name != "rstrip", name != "lstrip"));
    }
    if (in.size() != 2 || (name != "startswith" && name != "endswith")) unsupported(node);
    const std::string& part = as<std::string>(node, in[1]);
    return name == "startswith" ? text.starts_with(part) : text.ends_with(part);
  }

  Value call(const Node& node) {
    const Value function = evaluate(node.parts[0]);
    const Node called{"the function", node.parts[0].text, {}, node.line};
    if (is(function, "namespace()")) {
      Fields fields;
      for (auto part = node.parts.begin() + 1; part != node.parts.end(); ++part) {
        if (part->kind != "named argument") unsupported(called);
        fields[part->text] = spend(*part, evaluate(part->parts[0]));
      }
      return keep({"namespace", {}, std::move(fields)});
    }
    if (node.parts.size() != 2) unsupported(called);
    const std::string text = as<std::string>(called, evaluate(node.parts[1]));
    if (is(function, "raise_exception()")) fail(node.line, "refuses: " + text.substr(0, 300));
    // C and Python agree on these directives.
    for (std::size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 2)) {
      if (text.find_first_of("aAbBdHmMSyY", at) != at + 1) unsupported(called);
    }
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    std::array<char, 256> date{};
    if (!is(function, "strftime_now()") || text.find('\0') != std::string::npos ||
        std::strftime(date.data(), date.size(), text.c_str(), localtime_r(&now, &local)) == 0) {
      unsupported(called);
    }
    return std::string(date.data());
  }

  std::size_t work_left_;
  std::deque<Object> objects_;
  std::vector<Fields> scopes_;
};

}  // namespace

std::string render(const Node& program, const std::map<std::string, std::string>& variables,
                   const std::string& question) {
  Renderer renderer(variables, question);
  renderer.run(program);
  return std::move(renderer.output);
}

}  // namespace tenon::generate::jinja
