// From a template's words to its tree. Filters, tests and calls are looked up only when they run,
// so a template may use unknown ones in the branches that one question does not reach.
#include <algorithm>

#include "generate/jinja/syntax.hpp"

namespace tenon::generate::jinja {
namespace {

constexpr int most_height = 256;
using Choices = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : words_(read_words(source)) {}

  Node program() {
    Node whole = block();
    if (next().kind != Word::end) unexpected();
    return whole;
  }

 private:
  // Counts the calls that are nested in each other, so that the stack stays small.
  struct Nested {
    explicit Nested(Parser& parser) : depth(parser.depth_) {
      if (++depth > 64) fail(parser.next().line, "has more than the limit of 64 levels of nesting");
    }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --depth; }
    int& depth;
  };

  const Word& next(std::size_t ahead = 0) const {
    return words_[std::min(at_ + ahead, words_.size() - 1)];
  }
  bool sees(Choices choices, std::size_t ahead = 0) const {
    const Word& word = next(ahead);
    return (word.kind == Word::name || word.kind == Word::sign) &&
           std::ranges::count(choices, word.spelling) > 0;
  }
  std::string take() { return words_[at_++].spelling; }
  bool skip(std::string_view word) { return sees({word}) && !take().empty(); }
  [[noreturn]] void unexpected() const {
    fail(next().line, next().kind == Word::end ? "ends too soon"
                                               : "has '" + next().spelling.substr(0, 60) +
                                                     "' where it is not supported");
  }
  void expect(Choices words) {
    for (const std::string_view word : words) {
      if (!skip(word)) unexpected();
    }
  }
  std::string name() {
    if (next().kind != Word::name) unexpected();
    return take();
  }

  void add(Node& node, Node part) const {
    node.height = std::max(node.height, part.height + 1);
    if (node.height > most_height) fail(node.line, "chains more than the limit of 256 operations");
    node.parts.push_back(std::move(part));
  }
  template <typename... Parts>
  Node make(std::string kind, std::string text, Parts... parts) const {
    Node node{std::move(kind), std::move(text), {}, words_[at_ == 0 ? 0 : at_ - 1].line};
    (add(node, std::move(parts)), ...);
    return node;
  }

  // Statements, up to the end or to the name in a tag that begins none.
  Node block() {
    const Nested nested(*this);
    Node all = make("block", "");
    while (next().kind != Word::end) {
      if (next().kind == Word::text) {
        add(all, make("print", "", make("string", take())));
      } else if (skip("{{")) {
        add(all, make("print", "", expression()));
        expect({"}}"});
      } else {
        expect({"{%"});
        if (!sees({"if", "for", "set", "macro", "generation", "break", "continue"})) {
          if (next().kind == Word::end) unexpected();
          break;
        }
        add(all, statement(take()));
        expect({"%}"});
      }
    }
    return all;
  }

  Node body() {
    expect({"%}"});
    return block();
  }

  Node statement(const std::string& keyword) {
    Node node = make(keyword, "");
    if (keyword == "break" || keyword == "continue") return node;
    if (keyword == "set") {
      node.text = name();
      const std::string field = skip(".") ? name() : "";
      const bool captured = !skip("=");
      add(node, captured ? make("capture", "", body()) : expression());
      if (captured) expect({"endset"});
      if (!field.empty()) add(node, make("string", field));
      return node;
    }
    if (keyword == "if") {
      do {
        add(node, operation(0));
        add(node, body());
      } while (skip("elif"));
      if (skip("else")) add(node, body());
    } else if (keyword == "for") {
      node.text = name();
      for (; skip(","); name()) node.kind = "a loop over pairs";
      expect({"in"});
      add(node, operation(0));
      add(node, skip("if") ? expression() : make("name", "true"));
      add(node, body());
    } else {
      if (keyword == "macro") {
        node.text = name();
        expect({"("});
        with_arguments(make("call", ""), ")");
      }
      add(node, body());
    }
    expect({"end" + keyword});
    return node;
  }

  Node expression() {
    const Nested nested(*this);
    Node value = operation(0);
    while (skip("if")) {
      Node condition = operation(0);
      value = make("choose", "", std::move(condition), std::move(value));
      add(value, skip("else") ? expression() : make("undefined", ""));
    }
    return value;
  }

  // Operators, from those that bind least: or, and, not, comparisons, sums, ~ and products.
  Node operation(int level) {
    if (level == 7) return with_filters(signed_value());
    if (level == 2) {
      if (!skip("not")) return operation(3);
      const Nested nested(*this);
      return make("not", "", operation(2));
    }
    Node left = operation(level + 1);
    if (level == 3) {
      const bool negated = sees({"not"}) && sees({"in"}, 1) && skip("not");
      if (!sees({"==", "!=", "<", ">", "<=", ">=", "in"})) return left;
      Node comparison = make("operator", take(), std::move(left));
      add(comparison, operation(4));
      return negated ? make("not", "", std::move(comparison)) : std::move(comparison);
    }
    while (level == 0   ? sees({"or"})
           : level == 1 ? sees({"and"})
           : level == 4 ? sees({"+", "-"})
           : level == 5 ? sees({"~"})
                        : sees({"*", "/", "//", "%"})) {
      left = make(level < 2 ? "logic" : "operator", take(), std::move(left));
      add(left, operation(level + 1));
    }
    return left;
  }

  Node signed_value() {
    if (!skip("-")) return with_subscripts(primary());
    return make("operator", "-", make("number", "0"), with_subscripts(primary()));
  }

  Node primary() {
    if (next().kind == Word::name) return make("name", take());
    if (next().kind == Word::string) {
      std::string text;
      while (next().kind == Word::string) text += take();
      return make("string", text);
    }
    if (const std::string& digits = next().spelling; next().kind == Word::number) {
      if (digits.size() > 9 || digits != std::to_string(std::stoi(digits))) unexpected();
      return make("number", take());
    }
    if (skip("[")) return with_arguments(make("list", ""), "]");
    if (skip("{")) return with_arguments(make("dict", ""), "}");
    expect({"("});
    Node inner = expression();
    if (skip(",")) return with_arguments(make("a tuple", ""), ")");
    expect({")"});
    return inner;
  }

  // Adds the items of a list, a dict or a call.
  Node with_arguments(Node node, std::string_view closing) {
    while (!skip(closing)) {
      const bool named = closing == ")" && next().kind == Word::name && sees({"="}, 1);
      const std::string key = named ? take() : "";
      add(node, named && skip("=") ? make("named argument", key, expression()) : expression());
      if (closing == "}") {
        expect({":"});
        add(node, expression());
      }
      if (!sees({closing})) expect({","});
    }
    return node;
  }

  Node with_subscripts(Node value) {
    for (;;) {
      if (skip(".")) {
        const std::string field = name();
        value = skip("(") ? with_arguments(make("method", field, std::move(value)), ")")
                          : make("item", "", std::move(value), make("string", field));
      } else if (skip("(")) {
        value = with_arguments(make("call", "", std::move(value)), ")");
      } else if (skip("[")) {
        value = make("item", "", std::move(value));
        if (sees({"]"})) unexpected();
        do {
          add(value, sees({":", "]"}) ? make("name", "none") : expression());
        } while (value.parts.size() < 4 && skip(":"));
        if (value.parts.size() > 2) value.kind = "slice";
        expect({"]"});
      } else {
        return value;
      }
    }
  }

  Node with_filters(Node value) {
    while (sees({"|", "is"})) {
      const bool test = take() == "is";
      const bool negated = test && skip("not");
      value = make(test ? "test" : "filter", name(), std::move(value));
      if (skip("(")) {
        value = with_arguments(std::move(value), ")");
      } else if (test && next().kind != Word::sign && !sees({"else", "or", "and"})) {
        add(value, with_subscripts(primary()));
      }
      if (negated) value = make("not", "", std::move(value));
    }
    return value;
  }

  std::vector<Word> words_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > 1 << 18) fail(1, "begins more than the limit of 256 KiB");
  return Parser(source).program();
}

}  // namespace tenon::generate::jinja
