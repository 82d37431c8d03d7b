"""Assembly of a network from a format that declares variables and their tables separately."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pgmdsl.errors import ModelError, Report, make_model_error, suggest_name
from pgmdsl.model.declarations import Declaration, DistributionCall, InvalidDeclaration, Node, Var
from pgmdsl.model.expressions.syntax_tree import Call, Name
from pgmdsl.model.model_annotations import Annotation, AnnotationKind
from pgmdsl.model.variables import States

Domain = Sequence[Name] | Call  # the states, or a call of `real`


_INFLUENCE_DIAGRAM_HINT = (
    "an influence diagram is no Bayesian network; take out its decisions and utilities"
)
_UNSUPPORTED_KINDS = {
    "decision": ("a decision node", _INFLUENCE_DIAGRAM_HINT),
    "utility": ("a utility node", _INFLUENCE_DIAGRAM_HINT),
    "mau": ("a multi-attribute utility node", _INFLUENCE_DIAGRAM_HINT),
    "dynamic": ("part of a dynamic network", "unroll the network, and save that"),
    "equation": ("given by an equation", "save it as a table, or write the model as .pgm"),
    "function": ("a function node", "take it out, or write the model as .pgm"),
    "instance": ("an instance of another network", "save the flattened network"),
    "noisyadder": ("a noisy-adder node", "change it to a general chance node"),
}


def make_unsupported_node_error(name: Name, kind: str) -> ModelError:
    description, hint = _UNSUPPORTED_KINDS.get(kind, (f"a node of the type {kind}", None))
    return make_model_error(f"{name.text} is {description}, which cannot be read", name.span, hint)


class NetworkAssembler:
    def __init__(self, report: Report, block_name: str, block_syntax: str) -> None:
        """`block_name` and `block_syntax` describe a table's block in errors; NAME is its child."""
        self._report, self._block_name, self._block_syntax = report, block_name, block_syntax
        self.names: dict[str, Name] = {}
        self.domains: dict[str, Domain] = {}  # omits variables whose declaration failed
        self.nodes: dict[str, Node] = {}
        self._table_names: dict[str, Name] = {}
        self._annotations: list[Annotation] = []

    def add_annotation(self, kind: AnnotationKind, variable: str | None, text: str) -> None:
        if (text := text.strip()) and text != variable:
            self._annotations.append(Annotation(kind, variable, text))

    def annotate_position(self, variable: str, text: str) -> None:
        """Add a position annotation from the first two numbers in `text`."""
        if len(numbers := re.findall(r"-?\d{1,9}", re.sub(r"\.\d+", "", text))) >= 2:
            self.add_annotation("position", variable, " ".join(numbers[:2]))

    def annotate_property(self, variable: str | None, text: str) -> None:
        """Add a BIF or XMLBIF property, which is free text and often NAME = VALUE."""
        text = text.strip().removeprefix('"').removesuffix('"').strip()
        key, _, value = (part.strip() for part in text.partition("="))
        if key == "position" and variable is not None:
            self.annotate_position(variable, value)
        elif key in ("label", "description"):
            self.add_annotation("label" if key == "label" else "description", variable, value)
        elif key != "fast":  # pyAgrum's copy of the states
            self.add_annotation("description", variable, text)

    def declare_variable(self, name: Name) -> None:
        if previous := self.names.get(name.text):
            raise make_model_error(
                f"{name.text} is already declared on line {previous.span.line}", name.span
            )
        if not name.text:
            raise make_model_error("a name cannot be empty", name.span)
        self.names[name.text] = name

    def register_table(self, child: Name) -> bool:
        """Record that `child` has a table. Return False if its declaration had an error."""
        if child.text not in self.names:
            hint = suggest_name(child.text, self.names) or "declare it, with its states"
            raise make_model_error(f"there is no variable {child.text}", child.span, hint)
        if previous := self._table_names.get(child.text):
            message = f"{child.text} already has a {self._block_name} on line {previous.span.line}"
            raise make_model_error(message, child.span)
        self._table_names[child.text] = child
        return child.text in self.domains

    def build_declarations(self) -> list[Declaration | Annotation]:
        """Return the annotations, then the declarations in variable order."""
        declarations: list[Declaration | Annotation] = [*self._annotations]
        for text, name in self.names.items():
            domain, node = self.domains.get(text), self.nodes.get(text)
            if domain is None:
                declarations.append(InvalidDeclaration(text))
            elif node and not isinstance(domain, Call):
                declarations.append(replace(node, states=domain))
            elif node and isinstance(node.table, DistributionCall):  # implies a real domain
                declarations.append(node)
            else:
                declarations += [Var(name, domain), node] if node else [Var(name, domain)]
            if domain is not None and text not in self._table_names:
                hint = f"expected: {self._block_syntax.replace('NAME', text)}"
                self._report.add_error(f"{text} has no {self._block_name}", name.span, hint)
        return declarations


def require_distinct_parents(parents: Sequence[Name]) -> None:
    """Reject a repeated parent, for nodes that have no table whose axes would reveal it."""
    names = set()
    for parent in parents:
        if parent.text in names:
            raise make_model_error(f"{parent.text} is listed twice", parent.span)
        names.add(parent.text)


def get_declared_states(name: Name, assembler: NetworkAssembler) -> States:
    """Return the states of `name`, or an empty tuple if it is continuous."""
    if name.text not in assembler.names:
        raise make_model_error(
            f"there is no variable {name.text}", name.span, suggest_name(name.text, assembler.names)
        )
    if not (domain := assembler.domains.get(name.text)):
        raise ModelError  # its declaration already reported the error
    return () if isinstance(domain, Call) else tuple(state.text for state in domain)
