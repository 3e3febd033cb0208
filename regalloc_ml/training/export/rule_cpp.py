"""A rule as C++ that people can read, for LLVM's advisors. The expression keeps the features' names."""

import math
import textwrap
from typing import Final

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.specs import LLVM_FEATURES
from regalloc_ml.features.tensor_spec import MASK, locate
from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN, IS_CANDIDATE, NetworkInput
from regalloc_ml.policy.rule.expression import terms
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.policy.rule.operators import PRODUCT
from regalloc_ml.policy.rule.source import c_expression, c_helpers

_CLASS: Final = """\
// Written by `regalloc-ml export` from this rule:
//
{rule}
//
// Build with -ffp-contract=off to get the rule's answers to the bit, and never with -ffast-math.
// It may be included inside a namespace, after these two headers.
#include <map>
#include <string>

class Model {{
  double value(int column) const {{
{loads}
    return {expression};
  }}
{helpers}
public:
  using int64_t = __INT64_TYPE__;

{answer}
  // The advisor fills these before each decision.
  struct {{
{buffers}
  }} features = {{}};

  // The rest is for LLVM's model runners. The one for EmitC models, after LLVM 22, finds the features here.
  std::map<std::string, char *> reflectionMap{{
{names}
  }};

  Model() = default;
  Model(const Model &) = delete; // The map points into this object.

  // ReleaseModeModelRunner<Model> calls these.
  int LookupArgIndex(const std::string &name) {{
    auto found = reflectionMap.find(name.substr(sizeof "feed_" - 1));
    return found == reflectionMap.end() ? -1 : int(std::distance(reflectionMap.begin(), found));
  }}
  void *arg_data(int index) {{ return std::next(reflectionMap.begin(), index)->second; }}
  int LookupResultIndex(const std::string &) {{ return 0; }}
  void *result_data(int) {{ return &result; }}
  void Run() {{ result = (*this)(); }}

private:
  {type} result = 0;
}};
"""

_CHOICE: Final = """\
  // The legal column with the greatest value. Ties go to the lowest, and NaN counts as minus infinity.
  int64_t operator()() const {{
    int best = -1;
    double largest = 0;
    for (int column = 0; column < {columns}; column++) {{
      if (!features.{mask}[column])
        continue;
      double own = value(column);
      if (own != own)
        own = -__builtin_inf();
      if (best < 0 || own > largest)
        best = column, largest = own;
    }}
    return best;
  }}
"""

_NUMBER: Final = """\
  // The value, within the answer's bounds. NaN counts as 0.
  float operator()() const {{
    double own = value(0), low = {low}, high = {high};
    if (own != own)
      own = 0;
    return float(own <= low ? low : own >= high ? high : own);
  }}
"""

_LLVM_NAMES: Final = frozenset(each.name for features in LLVM_FEATURES.values() for each in features)


def rule_class(model: RuleModel, quoted: dict[str, str]) -> str:
    """`quoted` has each feature's name as a C string."""
    kind, columns = find_kind(model.decision), model.bind(model.signature).columns
    # Any other name might be a keyword of C++, or no identifier at all.
    members = {
        spec.name: spec.name
        if spec.name in _LLVM_NAMES
        else f"{spec.name}_"
        if spec.name.isidentifier()
        else f"unread{at}"
        for at, spec in enumerate(model.signature)
    }

    def leaf(part: NetworkInput | float) -> str:
        if not isinstance(part, NetworkInput):
            return _literal(part)
        if part.feature in (COLUMN, IS_CANDIDATE):
            return "column_number" if part.feature == COLUMN else IS_CANDIDATE
        element = str(part.element) if part.tensor != part.feature else ""
        return members[part.tensor] + element + ("_of_candidate" if part.view == CANDIDATE else "")

    def load(item: NetworkInput) -> str:
        if item.feature in (COLUMN, IS_CANDIDATE):
            return "column" if item.feature == COLUMN else f"column == {columns - 1}"
        spec = locate(model.signature, item.tensor)[1]
        index = "0" if spec.columns == 1 else str(columns - 1) if item.view == CANDIDATE else "column"
        if spec.inner_shape:
            index += f" * {math.prod(spec.inner_shape)} + {item.element}"
        return f"features.{members[item.tensor]}[{index}]"

    loads = [f"    const double {leaf(item)} = {load(item)};" for item in model.inputs]
    if not any("column" in load(item) for item in model.inputs):
        loads.append("    (void)column;")
    parts = terms(model.expression)
    code = "\n        ".join(
        sign + c_expression(term, leaf, PRODUCT if parts[1:] else 0) for sign, term in parts
    )
    if model.is_choice:
        answer = _CHOICE.format(columns=columns, mask=members[MASK])
    else:
        answer = _NUMBER.format(low=_literal(model.ending[2]), high=_literal(model.ending[3]))
    return _CLASS.format(
        rule=textwrap.indent(str(model), "//   "),
        loads="\n".join(loads),
        expression=code,
        helpers=textwrap.indent(c_helpers(code), "  "),
        answer=answer,
        buffers="\n".join(
            f"    {spec.type} {members[spec.name]}[{math.prod(spec.shape)}];" for spec in model.signature
        ),
        names="\n".join(
            f"      {{{quoted[name]}, reinterpret_cast<char *>(features.{member})}},"
            for name, member in members.items()
        ),
        type=kind.answers.spec.type,
    )


def _literal(number: float) -> str:
    return repr(float(number)).replace("inf", "__builtin_inf()")
