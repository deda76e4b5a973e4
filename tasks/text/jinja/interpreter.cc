// It walks the tree by recursion, which kDeepestEvaluation bounds.
#include "tasks/text/jinja/interpreter.h"

#include <algorithm>
#include <utility>

#include "tasks/text/jinja/filters.h"
#include "tasks/text/jinja/methods.h"
#include "tasks/text/jinja/operators.h"
#include "tasks/text/jinja/print.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

// A sum of n terms is n deep, and a macro that calls itself from a loop takes about ten for each call.
constexpr int kDeepestEvaluation = 300;

// The template has one, as has each turn of a loop and each call of a macro. An `if` has none.
struct Scope {
  const Scope* outer = nullptr;
  Variables variables;
  std::vector<std::shared_ptr<Object>> macros;
  HeldBytes held;

  void set(const std::string& name, Value value) {
    if (variables.insert_or_assign(name, std::move(value)).second) held.add(128 + name.size());
  }

  Value get(const std::string& name) const {
    for (const Scope* scope = this; scope; scope = scope->outer) {
      spend();
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    return Value::undefined(name);
  }
};

// What `loop` knows. As in Jinja, an item's condition is not tested before it is needed, since the body may
// change it.
struct Loop {
  const Values& all;
  std::function<bool(const Value&)> passes;
  Values kept;
  size_t tested = 0, index = 0;
  HeldBytes held;

  const Values& items() const { return passes ? kept : all; }

  bool has(size_t at) {
    while (passes && kept.size() <= at && tested < all.size()) {
      const Value& item = all[tested++];
      if (!passes(item)) continue;
      held.add(sizeof(Value));
      kept.push_back(item);
    }
    return at < items().size();
  }

  Value attribute(std::string_view name) {
    if (name == "index" || name == "index0") return Value::of_integer(index + (name == "index"));
    if (name == "first") return Value::of_bool(index == 0);
    if (name == "last") return Value::of_bool(!has(index + 1));
    if (name == "previtem" && index > 0) return items()[index - 1];
    if (name == "nextitem" && has(index + 1)) return items()[index + 1];
    if (name == "depth" || name == "depth0") return Value::of_integer(name == "depth");
    if (name == "cycle" || name == "changed") refuse("loop method", name);
    if (name != "length" && name != "revindex" && name != "revindex0") return Value::undefined(name);
    has(SIZE_MAX);
    return Value::of_integer(items().size() - (name == "length" ? 0 : index + (name == "revindex0")));
  }
};

class Interpreter {
  using Type = Node::Type;

 public:
  enum class Flow { kNext, kBreak, kContinue };

  explicit Interpreter(int& line) : line_(line) {}

  Flow execute(const Node& node, Scope& scope, TextBuilder& out) {
    const Nesting nesting = enter(node);
    const auto& children = node.children;
    switch (node.type) {
      case Type::kBlock:
        for (const Node* statement : children) {
          if (const Flow flow = execute(*statement, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Type::kPrint:
        print(evaluate(*children[0], scope), out);
        break;
      case Type::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (!children[i] || evaluate(*children[i], scope).truth())
            return execute(*children[i + 1], scope, out);
        }
        break;
      case Type::kFor:
        return run_loop(node, scope, out);
      case Type::kSet:
        assign(*children[0], evaluate(*children[1], scope), scope);
        break;
      case Type::kMacro:
        define_macro(node, scope);
        break;
      case Type::kWith:
        return run_with(node, scope, out);
      default:
        return node.type == Type::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

 private:
  Nesting enter(const Node& node) {
    line_ = node.line;
    spend(1 + node.name.size() / 64);
    return Nesting(depth_, kDeepestEvaluation);
  }

  void assign(const Node& target, Value value, Scope& scope) {
    const Nesting nesting = enter(target);
    if (target.type == Type::kName) return scope.set(target.name, std::move(value));
    if (target.type == Type::kAttribute) {
      const Value owner = evaluate(*target.children[0], scope);
      if (!owner.is(Kind::kObject) || !owner.object()->assign) owner.fail_as_not("a namespace");
      return owner.object()->assign(target.name, std::move(value));
    }
    const Value parts = value.iterate();
    if (parts.items().size() != target.children.size()) {
      fail_template("cannot unpack {} values into {}", parts.items().size(), target.children.size());
    }
    for (size_t i = 0; i < target.children.size(); ++i) assign(*target.children[i], parts.items()[i], scope);
  }

  Flow run_loop(const Node& node, Scope& scope, TextBuilder& out) {
    const Node &target = *node.children[0], *condition = node.children[2], *otherwise = node.children[4];
    const Value all = evaluate(*node.children[1], scope).iterate();
    Loop loop{all.items()};
    if (condition) {
      loop.passes = [&](const Value& item) {
        Scope inner{&scope};
        assign(target, item, inner);
        return evaluate(*condition, inner).truth();
      };
    }
    const auto object = std::make_shared<Object>(
        Object{.type = "loop", .attribute = [&](std::string_view name) { return loop.attribute(name); }});
    const Value loop_value = Value::of_object(object);
    // Jinja takes the `else` unless some turn has reached the body's end.
    bool completed = false;
    for (; loop.has(loop.index); ++loop.index) {
      Scope inner{&scope};
      inner.set("loop", loop_value);
      assign(target, loop.items()[loop.index], inner);
      const Flow flow = execute(*node.children[3], inner, out);
      if (flow == Flow::kBreak) break;
      completed |= flow == Flow::kNext;
    }
    if (completed || !otherwise) return Flow::kNext;
    loop.index = 0;
    Scope inner{&scope};
    return execute(*otherwise, inner, out);
  }

  Flow run_with(const Node& node, Scope& scope, TextBuilder& out) {
    Scope inner{&scope};
    for (size_t i = 1; i < node.children.size(); ++i) {
      assign(*node.children[i]->children[0], evaluate(*node.children[i]->children[1], scope), inner);
    }
    return execute(*node.children[0], inner, out);
  }

  void define_macro(const Node& node, Scope& scope) {
    const auto call = [this, &node, &scope](const Arguments& arguments) {
      return run_macro(node, scope, arguments);
    };
    scope.held.add(2 * sizeof(Object));
    scope.set(node.name,
              Value::of_object(scope.macros.emplace_back(std::make_shared<Object>(Object{"macro", call}))));
  }

  Value run_macro(const Node& macro, const Scope& home, const Arguments& arguments) {
    Scope inner{&home};
    const size_t count = macro.children.size() - 1;
    size_t used = std::min(count, arguments.positional.size());
    for (size_t i = 0; i < count; ++i) {
      const Node& parameter = *macro.children[i + 1];
      spend(1 + arguments.named.size());
      const auto named = std::find_if(arguments.named.begin(), arguments.named.end(),
                                      [&](const auto& argument) { return argument.first == parameter.name; });
      if (i < arguments.positional.size()) {
        inner.set(parameter.name, arguments.positional[i]);
      } else if (named != arguments.named.end()) {
        inner.set(parameter.name, named->second);
        ++used;
      } else {
        const Node* otherwise = parameter.children[0];
        inner.set(parameter.name, otherwise ? evaluate(*otherwise, inner) : Value::undefined(parameter.name));
      }
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      fail_template("the macro '{}' does not take these arguments", excerpt(macro.name));
    }
    return capture(*macro.children[0], inner);
  }

  Value capture(const Node& block, const Scope& scope) {
    Scope inner{&scope};
    TextBuilder out;
    execute(block, inner, out);
    return out.value();
  }

  Value filter_captured(const Node* filter, const Value& text, const Scope& scope) {
    if (!filter) return text;
    const Nesting nesting = enter(*filter);
    return apply_filter(filter->name, filter_captured(filter->children[0], text, scope),
                        arguments_of(*filter, scope));
  }

  Arguments arguments_of(const Node& node, const Scope& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = *node.children[i];
      if (argument.type == Type::kNamed) {
        spend_on_copy(argument.name.size());
        arguments.named.emplace_back(argument.name, evaluate(*argument.children[0], scope));
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    line_ = node.line;
    return arguments;
  }

  Value call(const Node& node, const Scope& scope) {
    const Node& callee = *node.children[0];
    const bool is_attribute = callee.type == Type::kAttribute;
    Value function = evaluate(is_attribute ? *callee.children[0] : callee, scope);
    const Arguments arguments = arguments_of(node, scope);
    if (is_attribute) {
      const Value owner = std::exchange(function, get_attribute(function, callee.name));
      if (function.is(Kind::kUndefined)) return call_method(owner, callee.name, arguments);
    }
    if (function.is(Kind::kMethod))
      return call_method(function.items()[0], function.items()[1].str(), arguments);
    if (!function.is(Kind::kObject) || !function.object()->call) function.fail_as_not("a function");
    return function.object()->call(arguments);
  }

  Value filter_or_test(const Node& node, const Scope& scope) {
    const Value value = evaluate(*node.children[0], scope);
    const Arguments arguments = arguments_of(node, scope);
    if (node.type == Type::kFilter) return apply_filter(node.name, value, arguments);
    return Value::of_bool(apply_test(node.name, value, arguments));
  }

  // For the nodes that need all their children's values.
  Value combine(const Node& node, const Scope& scope) {
    Values values;
    values.reserve(node.children.size());
    for (const Node* child : node.children) values.push_back(child ? evaluate(*child, scope) : Value::none());
    line_ = node.line;
    return combine_values(node, values);
  }

  // Apart, to keep its temporaries out of the recursion's frames.
  [[gnu::noinline]] static Value combine_values(const Node& node, Values& values) {
    Values entries;
    switch (node.type) {
      case Type::kAttribute:
        return get_attribute(values[0], node.name);
      case Type::kItem:
        return get_item(values[0], values[1]);
      case Type::kSlice:
        return get_slice(values[0], values[1], values[2], values[3]);
      case Type::kNot:
        return Value::of_bool(!values[0].truth());
      case Type::kSign:
        if (!values[0].is_number()) values[0].fail_as_not("a number");
        return calculate("*", values[0], Value::of_integer(node.name == "-" ? -1 : 1));
      case Type::kArithmetic:
        return calculate(node.name, values[0], values[1]);
      case Type::kDict:
        for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1]);
        return Value::of_items(std::move(entries), Kind::kDict);
      default:
        return Value::of_items(std::move(values), node.type == Type::kList ? Kind::kList : Kind::kTuple);
    }
  }

  bool holds(const Node& comparison, const Scope& scope) {
    Value left = evaluate(*comparison.children[0], scope);
    for (size_t i = 1; i < comparison.children.size(); ++i) {
      Value right = evaluate(*comparison.children[i]->children[0], scope);
      if (!compare(comparison.children[i]->name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Nesting nesting = enter(node);
    const auto& children = node.children;
    switch (node.type) {
      case Type::kConstant:
        return node.constant;
      case Type::kName:
        return scope.get(node.name);
      case Type::kCall:
        return call(node, scope);
      case Type::kFilter:
      case Type::kTest:
        return filter_or_test(node, scope);
      case Type::kAnd:
      case Type::kOr: {
        const Value left = evaluate(*children[0], scope);
        return left.truth() == (node.type == Type::kOr) ? left : evaluate(*children[1], scope);
      }
      case Type::kComparison:
        return Value::of_bool(holds(node, scope));
      case Type::kConditional: {
        const Node* chosen = children[evaluate(*children[0], scope).truth() ? 1 : 2];
        return chosen ? evaluate(*chosen, scope) : Value();
      }
      case Type::kCapture:
        return filter_captured(children[0], capture(*children[1], scope), scope);
      default:
        return combine(node, scope);
    }
  }

  int& line_;
  int depth_ = 0;
};

}  // namespace

MarkedText interpret(const Node& root, Variables variables, int& line) {
  Interpreter interpreter(line);
  Scope scope{.variables = std::move(variables)};
  TextBuilder out;
  interpreter.execute(root, scope, out);
  return out.take();
}

}  // namespace npurt::text::jinja
