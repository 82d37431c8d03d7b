"""Readers and writers of other tools' formats. Readers return unchecked declarations."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from pgmdsl.errors import Report
from pgmdsl.files import PathLike, read_text
from pgmdsl.io.formats import bif, gaussian_json, hugin_net, uai, xdsl, xml_tree, xmlbif
from pgmdsl.io.formats.writing import bif_writer, hugin_writer, uai_json_writer, xdsl_writer
from pgmdsl.model.declarations import Declaration
from pgmdsl.model.model_annotations import Annotation
from pgmdsl.model.model_definition import Model


class Format(NamedTuple):
    load_file: Callable[[PathLike], Any]
    # takes the result of `load_file`
    read_declarations: Callable[[Any, Report], Iterable[Declaration | Annotation]]
    write_model: Callable[[Model, Report], str]


_XMLBIF = Format(xml_tree.read_xml_tree, xmlbif.read_xmlbif, bif_writer.write_xmlbif)

FORMATS = {
    ".bif": Format(read_text, bif.read_bif, bif_writer.write_bif),
    **dict.fromkeys([".xml", ".xmlbif", ".bifxml", ".xml03"], _XMLBIF),
    ".net": Format(read_text, hugin_net.read_net, hugin_writer.write_net),
    ".oobn": Format(read_text, hugin_net.read_net, partial(hugin_writer.write_net, is_class=True)),
    ".xdsl": Format(xml_tree.read_xml_tree, xdsl.read_xdsl, xdsl_writer.write_xdsl),
    ".uai": Format(read_text, uai.read_uai, uai_json_writer.write_uai),
    ".json": Format(
        read_text, gaussian_json.read_gaussian_json, uai_json_writer.write_gaussian_json
    ),
}
