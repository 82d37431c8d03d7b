"""XMLBIF 0.3, as written by Weka, JavaBayes, aGrUM and AIspace, and its predecessor."""

from pgmdsl.errors import Report, make_model_error
from pgmdsl.io.formats.network_assembler import NetworkAssembler, make_unsupported_node_error
from pgmdsl.io.formats.xml_tree import Element
from pgmdsl.model.declarations import Declaration, Node
from pgmdsl.model.expressions.syntax_tree import Name
from pgmdsl.model.model_annotations import Annotation


def read_xmlbif(root: Element, report: Report) -> list[Declaration | Annotation]:
    if root.kind != "bif":
        hint = "the name of a GeNIe file must end in .xdsl" if root.kind == "smile" else None
        raise make_model_error(
            f"an XMLBIF file starts with <BIF>, not <{root.tag}>", root.span, hint
        )
    network = root.require_child("NETWORK")
    network.require_known_children(["NAME", "PROPERTY", "VARIABLE", "DEFINITION", "PROBABILITY"])
    assembler = NetworkAssembler(report, "table", "<DEFINITION> <FOR>NAME</FOR> <TABLE>...")
    for comment in root.comments:
        assembler.add_annotation("description", None, comment)
    for element in network.find_children("property"):
        assembler.annotate_property(None, element.text)
    for variable in network.find_children("variable"):
        with report:
            assembler.declare_variable(name := variable.require_child("NAME").parse_name())
            assembler.domains[name.text] = _parse_states(name, variable, report)
            for element in variable.find_children("property"):
                assembler.annotate_property(name.text, element.text)
    for block in network.find_children("definition", "probability"):
        with report:
            if assembler.register_table(child := block.require_child("FOR").parse_name()):
                block.require_known_children(["FOR", "GIVEN", "TABLE", "PROPERTY"])
                # The child varies slowest in the older <PROBABILITY>, fastest in <DEFINITION>.
                table = block.require_child("TABLE").parse_numbers()
                table = table._replace(is_child_first=block.kind == "probability")
                parents = [parent.parse_name() for parent in block.find_children("given")]
                assembler.nodes[child.text] = Node(child, None, parents, table)
    return assembler.build_declarations()


def _parse_states(name: Name, variable: Element, report: Report) -> list[Name]:
    kinds = [
        variable.attributes.get("type", "nature"),
        *(x.text for x in variable.find_children("type")),
    ]
    for kind in (kind.strip().lower() for kind in kinds):
        if kind not in ("nature", "chance", "discrete"):
            raise make_unsupported_node_error(name, kind)
    variable.require_known_children(["NAME", "OUTCOME", "PROPERTY", "VALUE", "TYPE", "OBS"])
    for observation in variable.find_children("obs"):
        report.add_note(f"the stored observation of {name.text} is not applied", observation.span)
    return [state.parse_name() for state in variable.find_children("outcome", "value")]
