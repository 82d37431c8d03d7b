"""The Bayesian Interchange Format, as written by JavaBayes, bnlearn, aGrUM and pgmpy.

Scanned by regular expressions: the format lets any text stand between blocks, and a bare label
is whatever lies between two delimiters.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial

from pgmdsl.errors import Report, Span, format_count, make_model_error
from pgmdsl.io.formats.comment_scanning import blank_out_comments, iter_line_comments
from pgmdsl.io.formats.name_aliases import parse_aliases
from pgmdsl.io.formats.network_assembler import NetworkAssembler
from pgmdsl.model.declarations import Declaration, LabelledTable, Node, Row
from pgmdsl.model.expressions.syntax_tree import Name, Numbers
from pgmdsl.model.lazy_rows import make_lazy_rows
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.weight_text import read_weights

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_BRACKET_CONTENT = rf'(?:[^"(){{}}]++|{_QUOTED})*+'  # the text between a pair of brackets
# Escapes are skipped; otherwise each one after an unclosed quote would rescan for the string's end.
_SKIPPED = rf'{_QUOTED}|\\["\\]'
_COMMENT = re.compile(rf"{_SKIPPED}|((?<!:)//[^\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
_BLOCK = re.compile(
    rf'(?=["\\/vpVP])(?:{_SKIPPED}'  # a lookahead that rejects other text quickly
    rf'|\bvariable\b\s*+(?P<variable>{_QUOTED}|[^"{{}};\n]*[^"{{}};\s])\s*+\{{'
    rf"|\bprobability\s*+\((?P<probability>{_BRACKET_CONTENT})\)\s*+\{{"
    r"|(?P<malformed>(?<![^\n}])(?i:variable|probability)\b(?!\s*[,}]))|(?P<unclosed>/\*)"
    r'|\bvariable\b[^"{};\n]*(?=\bvariable\b))'  # avoids quadratic time on a long line
)
# Some files leave out a property's semicolon, so its line ends it too.
_PROPERTY = r'property\b(?P<property>(?:[^";\n]++|"(?:[^"\\]|\\.)*+")*+);?'
_VARIABLE_ENTRY = re.compile(
    rf"[\s;]*+(?:(?P<end>\}})|{_PROPERTY}|type\s+discrete\s*\[\s*(?P<count>\d{{1,9}})\s*\]"
    rf'\s*\{{(?P<states>(?:[^"{{}}]++|{_QUOTED})*+)\}})'
)
_PROBABILITY_ENTRY = re.compile(
    rf"[\s;]*+(?:(?P<end>\}})|{_PROPERTY}|(?P<entry>(?:\((?P<labels>{_BRACKET_CONTENT})\)"
    r"|(?P<keyword>table|default)\b)\s*+(?P<numbers>[^;(){}]*+));)"
)
_SIMPLE_BODY = re.compile(r'(?>\s*+\([^"(){};]*+\)[-+0-9.eE, \t\n]*+;)+\s*+\}')
_SPACE_DELIMITED = re.compile(rf'{_QUOTED}|[^\s,|"]+')
_WHITESPACE = re.compile(r"\s*+")
_COMMA_DELIMITED = re.compile(rf'{_QUOTED}|[^\s,"](?:[^,"]*[^\s,"])?')
_BAR_DELIMITED = re.compile(rf'{_QUOTED}|[^\s,|"](?:[^,|"]*[^\s,|"])?')


def read_bif(file: Span, report: Report) -> list[Declaration | Annotation]:
    reader = _BifReader(file)
    assembler = NetworkAssembler(
        report, "probability block", "probability ( NAME | PARENTS ) { ... }"
    )
    comments = deque(iter_line_comments(file, _COMMENT) if reader.file is not file else ())
    file, table_blocks = reader.file, []
    # Text between blocks is skipped, but a malformed block header is an error.
    for block in reader.iter_blocks():
        while comments and comments[0][0] <= block.start():
            end, comment = comments.popleft()
            precedes_variable = block["variable"] and _WHITESPACE.fullmatch(
                file.text, end, block.start()
            )
            variable = (
                reader.parse_name(block["variable"], *block.span("variable"))
                if precedes_variable
                else None
            )
            assembler.add_annotation("description", variable.text if variable else None, comment)
        if block["unclosed"]:
            raise make_model_error("this comment is never closed", file.with_range(*block.span()))
        if block["malformed"]:
            hint = "expected, in lower case: variable NAME { or probability ( NAMES ) {"
            report.add_error(
                "this block's header cannot be read", file.with_range(*block.span()), hint
            )
        elif block["variable"]:
            with report:
                assembler.declare_variable(
                    name := reader.parse_name(block["variable"], *block.span("variable"))
                )
                assembler.domains[name.text] = reader.parse_states(name, block, assembler, report)
        else:
            table_blocks.append(block)
    for _, comment in comments:
        assembler.add_annotation("description", None, comment)
    for block in table_blocks:
        with report:
            child, *parents = reader.parse_header(block, assembler.names)
            if assembler.register_table(child):
                assembler.nodes[child.text] = Node(
                    child, None, parents, reader.parse_table(parents, block)
                )
    return assembler.build_declarations()


class _BifReader:
    def __init__(self, file: Span) -> None:
        self.aliases = parse_aliases(file.text)
        has_comments = "//" in file.text or "/*" in file.text
        self.file = blank_out_comments(file, _COMMENT) if has_comments else file
        self.text = self.file.text
        # start offset -> end offset, for fast-path bodies
        self._simple_body_ends: dict[int, int] = {}

    def iter_blocks(self) -> Iterator[re.Match[str]]:
        position = 0
        while block := _BLOCK.search(self.text, position):
            position = block.end()
            if block["probability"] and (body := _SIMPLE_BODY.match(self.text, position)):
                position = self._simple_body_ends[block.end()] = body.end()
            if block.lastgroup:
                yield block

    def parse_name(self, token: str, start: int, end: int) -> Name:
        if token.startswith('"'):
            token = re.sub(r"\\(.)", r"\1", token[1:-1])
        return Name(self.aliases.get(token, token), self.file.with_range(start, end))

    def resolve_aliases(self, tokens: list[str]) -> list[str]:
        return [self.aliases.get(token, token) for token in tokens]

    def split_names(self, pattern: re.Pattern[str], span: tuple[int, int]) -> list[Name]:
        return [
            self.parse_name(token[0], *token.span()) for token in pattern.finditer(self.text, *span)
        ]

    def parse_labels(self, span: tuple[int, int], expected_count: int) -> list[Name]:
        """Split a list of labels. An unquoted label may contain spaces if the list has commas."""
        labels = self.split_names(_COMMA_DELIMITED, span)
        if len(labels) == 1 < expected_count:
            return self.split_names(_SPACE_DELIMITED, span)
        return labels

    def parse_header(self, block: re.Match[str], declared: dict[str, Name]) -> list[Name]:
        names = self.split_names(_BAR_DELIMITED, block.span("probability"))
        if not all(name.text in declared for name in names):
            names = self.split_names(_SPACE_DELIMITED, block.span("probability"))
        if not names:
            raise make_model_error(
                "this probability block names no variable", self.file.with_range(*block.span())
            )
        return names

    def iter_entries(
        self, pattern: re.Pattern[str], block: re.Match[str], expected: str
    ) -> Iterator[re.Match[str]]:
        position = block.end()
        while entry := pattern.match(self.text, position):
            if entry["end"]:
                return
            yield entry
            position = entry.end()
        if token := re.compile(r"[^\s;]+").search(self.text, position):
            raise make_model_error(
                f"expected {expected}, or }}", self.file.with_range(*token.span())
            )
        raise make_model_error(
            "the file ends inside this block", self.file.with_range(*block.span())
        )

    def parse_states(
        self, name: Name, block: re.Match[str], assembler: NetworkAssembler, report: Report
    ) -> list[Name]:
        entries = list(self.iter_entries(_VARIABLE_ENTRY, block, "type discrete [ N ] { STATES };"))
        for entry in entries:
            if re.match(r"\W*observed\b", entry["property"] or ""):
                span = self.file.with_range(*entry.span("property"))
                report.add_note(f"the stored observation of {name.text} is not applied", span)
            elif entry["property"]:
                assembler.annotate_property(name.text, entry["property"])
        types = [entry for entry in entries if entry["count"]]
        if len(types) != 1:
            raise make_model_error(
                f"{name.text} needs one line: type discrete [ N ] {{ STATES }};", name.span
            )
        state_count = int(types[0]["count"])
        states = self.parse_labels(types[0].span("states"), state_count)
        if len(states) != state_count:
            message = (
                f"{name.text} is said to have {format_count(state_count, 'state')} but lists "
                f"{len(states)}"
            )
            raise make_model_error(message, self.file.with_range(*types[0].span("count")))
        return states

    def parse_table(self, parents: list[Name], block: re.Match[str]) -> Numbers | LabelledTable:
        header = self.file.with_range(*block.span("probability"))
        if end := self._simple_body_ends.get(block.end()):
            body = self.text[block.end() : end].replace(",", " ").replace(";", ")")
            *fields, _ = body.replace("(", " ").split(")")
            labels, numbers = map(str.split, fields[::2]), fields[1::2]
            if self.aliases:
                labels = map(self.resolve_aliases, labels)
            reparse_rows = partial(_read_rows_at, self, block.start(), len(parents))
            return LabelledTable(
                parents, None, make_lazy_rows(labels, numbers, reparse_rows), None, header
            )
        rows, keyword_rows = self.parse_rows(block, len(parents))
        default_row: Row | Numbers | None = keyword_rows.get("default")
        if table := keyword_rows.get("table"):
            default_row = Numbers(table.values, table.span, is_child_first=True)
            if not rows:
                return default_row
        return LabelledTable(parents, None, rows, default_row, header)

    def parse_rows(
        self, block: re.Match[str], parent_count: int
    ) -> tuple[list[Row], dict[str, Row]]:
        """Return the rows with parent labels, and the `table` and `default` rows by
        keyword.
        """
        rows: list[Row] = []
        keyword_rows: dict[str, Row] = {}
        expected = "(STATES), table or default, then numbers and a semicolon"
        for entry in self.iter_entries(_PROBABILITY_ENTRY, block, expected):
            if entry["entry"] is None:
                if re.match(r"\W*function\W+max", entry["property"]):
                    message = "this is a noisy-max table, whose meaning BIF does not define"
                    hint = "export the network with full tables"
                    raise make_model_error(
                        message, self.file.with_range(*entry.span("property")), hint
                    )
                continue
            span = self.file.with_range(*entry.span("entry"))
            values = read_weights(self.file.with_range(*entry.span("numbers")))
            if entry["keyword"] is None:
                rows.append(
                    Row(self.parse_labels(entry.span("labels"), parent_count), values, span)
                )
            elif entry["keyword"] in keyword_rows:
                raise make_model_error(f"this block already has a {entry['keyword']} line", span)
            else:
                keyword_rows[entry["keyword"]] = Row((), values, span)
        return rows, keyword_rows


def _read_rows_at(reader: _BifReader, start: int, parent_count: int) -> list[Row]:
    """Parse the rows of the block at offset `start`; a match object could not be pickled."""
    block = _BLOCK.match(reader.text, start)
    assert block
    return reader.parse_rows(block, parent_count)[0]
