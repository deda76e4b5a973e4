// Jinja's grammar by recursive descent, which kDeepestSyntax bounds.
#include <algorithm>
#include <charconv>
#include <utility>

#include "tasks/text/jinja/lexer.h"
#include "tasks/text/jinja/syntax.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

constexpr int kDeepestSyntax = 100;
constexpr size_t kMostArguments = 64;

class Parser {
  using Type = Node::Type;
  using Nodes = std::vector<const Node*>;
  using Words = std::initializer_list<std::string_view>;

 public:
  Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {
    line_ = tokens_[0].line;
  }

  Syntax run() {
    syntax_.root = block({});
    return std::move(syntax_);
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }

  const std::string& advance() {
    line_ = peek().line;
    return tokens_[at_++].text;
  }

  // For symbols and keywords.
  bool sees(Words words, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) &&
           std::find(words.begin(), words.end(), token.text) != words.end();
  }

  bool take(std::string_view word) {
    if (!sees({word})) return false;
    advance();
    return true;
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) {
    line_ = peek().line;
    fail_template("expected {}, but found '{}'", wanted, excerpt(peek().text));
  }

  void expect(std::string_view word) {
    if (!take(word)) fail_expecting(fmt::format("'{}'", word));
  }

  const std::string& name() {
    if (peek().kind != Token::Kind::kName) fail_expecting("a name");
    return advance();
  }

  Node* make(Type type, Nodes children = {}, std::string_view name = {}) {
    return &syntax_.nodes.emplace_back(Node{type, line_, std::string(name), std::move(children)});
  }

  const Node* constant(Value value) {
    Node* node = make(Type::kConstant);
    node->constant = std::move(value);
    return node;
  }

  // Statements.

  // Up to a tag that starts with one of the words, which it stops at.
  const Node* block(Words ends) {
    const Nesting nesting(depth_, kDeepestSyntax);
    Nodes statements;
    if (ends.size() > 0) {
      take(":");
      expect("%}");
    }
    while (true) {
      if (peek().kind == Token::Kind::kEnd) {
        if (ends.size() > 0) fail_expecting(fmt::format("'{}'", *ends.begin()));
        break;
      }
      if (peek().kind == Token::Kind::kText) {
        statements.push_back(make(Type::kPrint, {constant(Value::of_text(advance()))}));
      } else if (take("{{")) {
        statements.push_back(make(Type::kPrint, {tuple()}));
        expect("}}");
      } else {
        expect("{%");
        if (sees(ends)) break;
        statements.push_back(statement());
        expect("%}");
      }
    }
    return make(Type::kBlock, std::move(statements));
  }

  // A block whose text is kept, which `break` cannot leave.
  const Node* closed_block(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    const Node* body = block({end});
    loops_ = loops;
    advance();
    return body;
  }

  const Node* statement() {
    const std::string& word = name();
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "set") return set_statement();
    if (word == "macro") return macro_statement();
    if (word == "with") return with_statement();
    if (word == "generation")
      return make(Type::kPrint, {make(Type::kCapture, {nullptr, closed_block("endgeneration")})});
    if (word == "filter") {
      const Node* chain = filters(filter(nullptr));
      return make(Type::kPrint, {make(Type::kCapture, {chain, closed_block("endfilter")})});
    }
    if (word == "break" || word == "continue") {
      if (loops_ == 0) fail_template("'{}' is outside a loop", word);
      return make(word == "break" ? Type::kBreak : Type::kContinue);
    }
    if (word.starts_with("end") || word == "else" || word == "elif")
      fail_template("'{}' is out of place", excerpt(word));
    refuse("tag", word);
  }

  const Node* if_statement() {
    Nodes parts;
    do {
      parts.push_back(tuple(false));
      parts.push_back(block({"endif", "elif", "else"}));
    } while (take("elif"));
    if (take("else")) parts.insert(parts.end(), {nullptr, block({"endif"})});
    advance();
    return make(Type::kIf, std::move(parts));
  }

  const Node* for_statement() {
    Node* loop = make(Type::kFor, {target()});
    expect("in");
    loop->children.push_back(tuple(false));
    loop->children.push_back(take("if") ? expression() : nullptr);
    if (sees({"recursive"})) refuse("kind of loop", "recursive");
    ++loops_;
    loop->children.push_back(block({"endfor", "else"}));
    --loops_;
    loop->children.push_back(take("else") ? block({"endfor"}) : nullptr);
    advance();
    return loop;
  }

  const Node* set_statement() {
    Node* set = make(Type::kSet, {target()});
    if (set->children[0]->type == Type::kName && take("."))
      set->children[0] = make(Type::kAttribute, set->children, name());
    if (take("=")) {
      set->children.push_back(tuple());
    } else {
      const Node* chain = filters(nullptr);
      set->children.push_back(make(Type::kCapture, {chain, closed_block("endset")}));
    }
    return set;
  }

  const Node* macro_statement() {
    Node* macro = make(Type::kMacro, {nullptr}, name());
    expect("(");
    separated(")", [&] {
      const std::string& parameter = name();
      macro->children.push_back(make(Type::kNamed, {take("=") ? expression() : nullptr}, parameter));
    });
    macro->children[0] = closed_block("endmacro");
    return macro;
  }

  const Node* with_statement() {
    Node* with = make(Type::kWith, {nullptr});
    while (!sees({"%}"})) {
      if (with->children.size() > 1) expect(",");
      const Node* variable = target();
      expect("=");
      with->children.push_back(make(Type::kSet, {variable, expression()}));
    }
    with->children[0] = block({"endwith"});
    advance();
    return with;
  }

  // A name, or a tuple of targets.
  const Node* target() {
    const Nesting nesting(depth_, kDeepestSyntax);
    Nodes parts;
    bool has_comma = false;
    do {
      if (has_comma && sees({"in", "=", ")"})) break;
      if (take("(")) {
        parts.push_back(target());
        expect(")");
      } else {
        parts.push_back(make(Type::kName, {}, name()));
      }
      has_comma |= sees({","});
    } while (take(","));
    return has_comma ? make(Type::kTuple, std::move(parts)) : parts[0];
  }

  // Expressions, from the loosest binding to the tightest.

  template <typename Item>
  void separated(std::string_view end, const Item& item) {
    while (!take(end)) {
      item();
      if (!sees({end})) expect(",");
    }
  }

  const Node* tuple(bool conditional = true) {
    Nodes items{expression(conditional)};
    if (!sees({","})) return items[0];
    while (take(",") && !sees({")", "}}", "%}"})) items.push_back(expression(conditional));
    return make(Type::kTuple, std::move(items));
  }

  const Node* expression(bool conditional = true) {
    const Nesting nesting(depth_, kDeepestSyntax);
    const Node* node = disjunction();
    while (conditional && take("if"))
      node = make(Type::kConditional, {disjunction(), node, take("else") ? expression() : nullptr});
    return node;
  }

  const Node* disjunction() {
    const Node* node = conjunction();
    while (take("or")) node = make(Type::kOr, {node, conjunction()});
    return node;
  }

  const Node* conjunction() {
    const Node* node = negation();
    while (take("and")) node = make(Type::kAnd, {node, negation()});
    return node;
  }

  const Node* negation() {
    size_t count = 0;
    while (take("not")) ++count;
    const Node* node = comparison();
    for (; count > 0; --count) node = make(Type::kNot, {node});
    return node;
  }

  const Node* comparison() {
    Nodes parts{arithmetic(0)};
    while (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) {
      std::string op = advance();
      if (op == "not") op += " " + advance();
      parts.push_back(make(Type::kNamed, {arithmetic(0)}, op));
    }
    return parts.size() == 1 ? parts[0] : make(Type::kComparison, std::move(parts));
  }

  const Node* arithmetic(int level) {
    if (level == 4) return filters_and_tests(unary());
    const Node* node = arithmetic(level + 1);
    while (level == 0   ? sees({"+", "-"})
           : level == 1 ? sees({"~"})
           : level == 2 ? sees({"*", "/", "//", "%"})
                        : sees({"**"})) {
      const std::string& op = advance();
      node = make(Type::kArithmetic, {node, arithmetic(level + 1)}, op);
    }
    return node;
  }

  const Node* unary() {
    if (!sees({"-", "+"})) return postfixes(primary());
    const Nesting nesting(depth_, kDeepestSyntax);
    const std::string& sign = advance();
    return make(Type::kSign, {unary()}, sign);
  }

  template <typename T>
  T number() {
    const std::string& text = advance();
    T value{};
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
      refuse("number", text);
    return value;
  }

  const Node* primary() {
    const Token::Kind kind = peek().kind;
    if (sees({"true", "True", "false", "False"})) return constant(Value::of_bool(advance().size() == 4));
    if (take("none") || take("None")) return constant(Value::none());
    if (sees({"varargs", "kwargs"})) refuse("variable", advance());
    if (kind == Token::Kind::kName) return make(Type::kName, {}, advance());
    if (kind == Token::Kind::kInteger) return constant(Value::of_integer(number<int64_t>()));
    if (kind == Token::Kind::kFloat) return constant(Value::of_float(number<double>()));
    if (kind == Token::Kind::kString) {
      std::string text;
      while (peek().kind == Token::Kind::kString) text += advance();
      return constant(Value::of_text(text));
    }
    if (take("(")) {
      const Node* node = sees({")"}) ? make(Type::kTuple) : tuple();
      expect(")");
      return node;
    }
    if (!sees({"[", "{"})) fail_expecting("an expression");
    const bool is_dict = advance() == "{";
    Node* node = make(is_dict ? Type::kDict : Type::kList);
    separated(is_dict ? "}" : "]", [&] {
      node->children.push_back(expression());
      if (!is_dict) return;
      expect(":");
      node->children.push_back(expression());
    });
    return node;
  }

  const Node* postfixes(const Node* node) {
    while (true) {
      if (take(".")) {
        node = peek().kind == Token::Kind::kInteger ? make(Type::kItem, {node, primary()})
                                                    : make(Type::kAttribute, {node}, name());
      } else if (take("[")) {
        node = subscript(node);
      } else if (sees({"("})) {
        node = with_arguments(make(Type::kCall, {node}));
      } else {
        return node;
      }
    }
  }

  const Node* subscript(const Node* object) {
    Nodes parts{object, sees({":"}) ? nullptr : expression()};
    const bool is_slice = sees({":"});
    while (is_slice && parts.size() < 4)
      parts.push_back(take(":") && !sees({":", "]"}) ? expression() : nullptr);
    expect("]");
    return make(is_slice ? Type::kSlice : Type::kItem, std::move(parts));
  }

  const Node* with_arguments(Node* call) {
    if (!take("(")) return call;
    separated(")", [&] {
      if (sees({"*", "**"})) refuse("unpacking of arguments with", advance());
      if (call->children.size() > kMostArguments)
        fail(ErrorCode::kUnsupported, "a call has more than {} arguments", kMostArguments);
      if (!sees({"="}, 1)) return call->children.push_back(expression());
      const std::string& parameter = name();
      advance();
      call->children.push_back(make(Type::kNamed, {expression()}, parameter));
    });
    return call;
  }

  const Node* filter(const Node* value) { return with_arguments(make(Type::kFilter, {value}, name())); }

  const Node* filters(const Node* node) {
    while (take("|")) node = filter(node);
    return node;
  }

  const Node* filters_and_tests(const Node* node) {
    for (node = filters(node); take("is"); node = filters(node)) {
      const bool negated = take("not");
      Node* test = make(Type::kTest, {node}, name());
      // One argument needs no brackets.
      const bool has_operand =
          peek().kind == Token::Kind::kSymbol ? sees({"[", "{"}) : !sees({"else", "or", "and"});
      if (has_operand) test->children.push_back(postfixes(primary()));
      node = has_operand ? test : with_arguments(test);
      if (negated) node = make(Type::kNot, {node});
    }
    return node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int& line_;
  int depth_ = 0, loops_ = 0;
  Syntax syntax_;
};

}  // namespace

Syntax parse(std::string_view source, int& line) { return Parser(tokenize(source, line), line).run(); }

}  // namespace npurt::text::jinja
