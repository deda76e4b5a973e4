// A parsed template.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

// Each type says what its children are. One in brackets may be null.
struct Node {
  enum class Type {
    kConstant,
    kName,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Each key, then its value.
    kAttribute,    // The object.
    kItem,         // The object and the key.
    kSlice,        // The object, [start], [stop] and [step].
    kCall,         // The function, then the arguments.
    kFilter,       // [The value, which a block's text stands for], then the arguments.
    kTest,         // The value, then the arguments.
    kNamed,        // An argument's value, or [a parameter's default].
    kNot,          // The operand.
    kSign,         // The operand.
    kAnd,          // Two operands.
    kOr,           // Two operands.
    kArithmetic,   // Two operands.
    kComparison,   // The first operand, then a kNamed with the operator's name for each further one.
    kConditional,  // The condition, its value, and [the value otherwise].

    kBlock,    // The statements.
    kPrint,    // The expression.
    kIf,       // Each [condition], then its block.
    kFor,      // The target, the list, [the condition], the block and [the block for an empty list].
    kSet,      // The target and the expression.
    kCapture,  // An expression: a block's text after [its filters]. They come first.
    kMacro,    // The block, then the parameters.
    kWith,     // The block, then a kSet for each variable.
    kBreak,
    kContinue,
  };

  Type type;
  int line;
  std::string name;  // Of a variable, attribute, filter, operator and so on.
  std::vector<const Node*> children;
  Value constant;
};

struct Syntax {
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

// It keeps `line` at its place, for the message if it fails.
Syntax parse(std::string_view source, int& line);

}  // namespace npurt::text::jinja
