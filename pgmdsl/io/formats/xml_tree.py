"""XML as a tree of elements with source spans. Entities are never expanded or fetched."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from pgmdsl.errors import ModelError, Span, format_list, make_model_error
from pgmdsl.files import PathLike, decode_text, read_bytes
from pgmdsl.io.formats.name_aliases import parse_aliases
from pgmdsl.model.expressions.syntax_tree import Label, Name, Numbers
from pgmdsl.model.model_limits import MAX_XML_DEPTH, MAX_XML_TAGS
from pgmdsl.model.weight_text import read_weights

_ENTITY_IN_TAG = re.compile(r"<(?:[^>&]++|&(?:amp|lt|gt|quot|apos|#\w+);)*+&([^;]+);")
_UPPERCASE_DECLARATION = re.compile(r"<\?XML [^>]*>")  # used in 1998; no longer valid XML
# Editors convert between common encodings without updating the declaration, so those encodings are
# detected from the bytes.
_OTHER_ENCODING = re.compile(
    rb"""<\?xml [^>]*?encoding\s*=\s*["']"""
    rb"""(?!(?:utf-?(?:8|16)|(?:us-)?ascii|iso-8859-1|windows-1252)["'])([\w.-]+)""",
    re.IGNORECASE,
)


@dataclass(eq=False, slots=True)
class Element:
    tag: str  # as written, without any namespace prefix
    attributes: dict[str, str]  # keyed by lowercase name
    span: Span  # of the start tag
    aliases: dict[str, str]  # shared by the whole file
    end: int = 0
    text: str = ""
    children: list[Element] = field(default_factory=list)
    comments: Sequence[str] = ()  # all comments in the file; set only on the root
    kind: str = field(init=False)  # the lowercase tag

    def __post_init__(self) -> None:
        self.kind = self.tag.lower()

    def find_children(self, *kinds: str) -> list[Element]:
        return [child for child in self.children if child.kind in kinds]

    def find_child(self, tag: str) -> Element | None:
        matches = self.find_children(tag.lower())
        if matches[1:]:
            raise make_model_error(f"this <{self.tag}> already has a <{tag}>", matches[1].span)
        return matches[0] if matches else None

    def require_child(self, tag: str) -> Element:
        if not (child := self.find_child(tag)):
            raise make_model_error(f"this <{self.tag}> has no <{tag}>", self.span)
        return child

    def require_known_children(self, tags: Collection[str]) -> None:
        """Reject any child whose tag is not in `tags`, since it might change the model."""
        kinds = set(map(str.lower, tags))
        for child in self.children:
            if child.kind not in kinds:
                message = f"<{child.tag}> cannot be read inside <{self.tag}>"
                raise make_model_error(message, child.span, f"expected one of {format_list(tags)}")

    def parse_name(self, text: str | None = None) -> Name:
        """Return the element's text as a name, or `text` if given, with aliases resolved."""
        if not (text := (self.text if text is None else text).strip()):
            raise make_model_error(f"this <{self.tag}> gives no name", self.span)
        return Label(self.aliases.get(text, text), self.span)

    def parse_numbers(self) -> Numbers:
        self.require_known_children(())
        text = self.text.strip()
        if text and (start := self.span.text.find(text, self.span.end, self.end)) >= 0:
            span = self.span.with_range(start, start + len(text))
            return Numbers(read_weights(span), span)
        try:  # comments interrupt the numbers, so their offsets are unknown
            values = read_weights(Span("", text, 0, len(text)))
        except ModelError as error:
            raise make_model_error(error.problems[0].message, self.span) from None
        if not len(values):
            raise make_model_error(f"this <{self.tag}> holds no numbers", self.span)
        return Numbers(values, self.span, is_computed=True)


def read_xml_tree(path: PathLike) -> Element:
    data, name = read_bytes(path), os.fspath(path)
    if data.count(b"<") > MAX_XML_TAGS:
        raise make_model_error(f"{name} has more than the limit of {MAX_XML_TAGS:,} tags")
    try:
        encoding_match = _OTHER_ENCODING.match(data)
        file = decode_text(data, name, encoding_match[1].decode() if encoding_match else None)
    except LookupError, ValueError:
        message = f"the encoding that {name} declares cannot be read"
        raise make_model_error(message, hint="save the file with the encoding UTF-8") from None
    if declaration := _UPPERCASE_DECLARATION.match(file.text):
        file = file._replace(text=declaration[0].lower() + file.text[declaration.end() :])
    return _XmlParser(file).parse_document()


class _XmlParser:
    def __init__(self, file: Span) -> None:
        self._file, self._data = file, file.text.encode(errors="surrogatepass")
        self._expat = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = lambda text: self._text_stack[-1].append(text)
        parser.CommentHandler = self._read_comment
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._reject_entity
        self._byte_offset = self._character_offset = 0
        self._aliases: dict[str, str] = {}
        self._comments: list[str] = []
        self._element_stack = [Element("", {}, self._file, {})]
        self._text_stack: list[list[str]] = [[]]

    def parse_document(self) -> Element:
        try:
            self._expat.Parse(self._data, True)
        except expat.ExpatError as error:
            start = self._get_text_offset()
            span, open_tag = self._file.with_range(start, start + 1), self._element_stack[-1].tag
            if open_tag and self._file.text.find(">", start) < 0:
                raise make_model_error(f"the file ends inside <{open_tag}>", span) from None
            raise make_model_error(f"invalid XML: {expat.ErrorString(error.code)}", span) from None
        finally:
            del self._expat  # its handlers form a reference cycle
        root = self._element_stack[0].children[0]
        root.comments = self._comments
        return root

    def _read_comment(self, text: str) -> None:
        self._aliases.update(aliases := parse_aliases(text))
        if not aliases:
            self._comments.append(text.strip())

    def _get_text_offset(self) -> int:
        """Convert the parser's byte offset, which never decreases, to a character offset."""
        index = max(self._expat.CurrentByteIndex, 0)
        if len(self._data) == len(self._file.text):
            return min(index, self._file.end)
        self._character_offset += len(self._data[self._byte_offset : index].decode(errors="ignore"))
        self._byte_offset = max(self._byte_offset, index)
        return min(self._character_offset, self._file.end)

    def _start_element(self, tag: str, raw_attributes: dict[str, str]) -> None:
        start = self._get_text_offset()
        attributes = {key.lower(): x for key, x in raw_attributes.items()}
        if raw_attributes and (entity := _ENTITY_IN_TAG.match(self._file.text, start)):
            self._reject_entity(entity[1])  # if a DTD is named, expat drops it silently
        span = self._file.with_range(start, start + 1 + len(tag))
        if len(self._element_stack) > MAX_XML_DEPTH:
            raise make_model_error(f"XML elements nest at most {MAX_XML_DEPTH:,} deep", span)
        element = Element(tag.rpartition(":")[2], attributes, span, self._aliases)
        self._element_stack[-1].children.append(element)
        self._element_stack.append(element)
        self._text_stack.append([])

    def _end_element(self, _: str) -> None:
        element = self._element_stack.pop()
        element.text, element.end = "".join(self._text_stack.pop()), self._get_text_offset()

    def _reject_entity(self, name: str, *_: object) -> NoReturn:
        span = self._file.with_range(start := self._get_text_offset(), start + 1)
        message = f"the entity {name} is refused: entities are never expanded or fetched"
        raise make_model_error(message, span, "write its text in its place")
