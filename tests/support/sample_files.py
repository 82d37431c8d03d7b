"""One small network in each format. The parents' cardinalities differ, to expose swapped axes."""

import numpy as np

FIRST_STATE = np.array([[0.1, 0.2, 0.3], [0.4, 0.6, 0.7]])
TABLE = np.stack([FIRST_STATE, 1 - FIRST_STATE], axis=-1)  # [A, B, C]
CHILD_FASTEST_VALUES = ".1 .9 .2 .8 .3 .7 .4 .6 .6 .4 .7 .3"
CHILD_SLOWEST_VALUES = ".1 .2 .3 .4 .6 .7 .9 .8 .7 .6 .4 .3"

PGM = f"""
node A {{a0, a1}} : table .5 .5
node B {{b0, b1, b2}} : table .2 .3 .5
node C {{c0, c1}} | A, B : table {CHILD_FASTEST_VALUES}
"""

BIF = """network example { }
variable A { type discrete [ 2 ] { <5, 12+ }; property url = http://a.example; }
variable B { type discrete [ 3 ] { very low, Asy/Patch, None }; }
variable C { type discrete [ 2 ] { c0, c1 }; }
probability ( A ) { table .5, .5; }
probability ( B ) { table .2, .3, .5; }
probability ( C | A, B ) {
%s
}"""
BIF_ROWS = """(12+, None) .7, .3;
(<5, very low) .1, .9; // a comment
(12+, Asy/Patch) .6, /* another */ .4;
(<5, None) 3e-1, .7;
(12+, very low) .4, .6;
(<5, Asy/Patch) .2, .8;"""

UAI = f"BAYES\n3\n2 3 2\n3\n1 0\n1 1\n3 0 1 2\n2 .5 .5\n3 .2 .3 .5\n12 {CHILD_FASTEST_VALUES}\n"

XMLBIF = f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
<BIF VERSION="0.3"><NETWORK><NAME>example</NAME>
<VARIABLE TYPE="nature"><NAME>A</NAME><OUTCOME>a0</OUTCOME><OUTCOME>a1</OUTCOME></VARIABLE>
<VARIABLE><NAME> B </NAME><OUTCOME>b0</OUTCOME><OUTCOME>b1</OUTCOME><OUTCOME>b2</OUTCOME></VARIABLE>
<VARIABLE><NAME>C</NAME><OUTCOME>c0</OUTCOME><OUTCOME>c1</OUTCOME><PROPERTY>x</PROPERTY></VARIABLE>
<DEFINITION><FOR>C</FOR><GIVEN>A</GIVEN><GIVEN>B</GIVEN>
<TABLE>{CHILD_FASTEST_VALUES}</TABLE></DEFINITION>
<DEFINITION><FOR>A</FOR><TABLE>.5 <!-- 7 --> .5</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><TABLE>2e-1 .3 .5</TABLE></DEFINITION>
</NETWORK></BIF>
"""

NET = """net { node_size = (80 40); HR_Desc = "100% {sure}; \\"really\\""; HR_Path = "C:\\"; }
discrete node A { states = ("a0" "a1"); label = "first"; }
node B { states = ("b0" "b1" "b2"); }
node C { states = ("c0" "c1"); }
potential ( A | ) { data = ( .5 .5 ); }
potential ( B ) { data = ( .2 .3 .5 ); experience = 10; }
potential ( C | A B ) {
  data = (((.1 .9)(.2 .8)  % A=a0 B=b1 "
           (.3 .7))
          ((.4 .6)(.6 .4)(.7 .3)));
}
"""

XDSL = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="example"><nodes>
<cpt id="A"><state id="a0"/><state id="a1"/><probabilities>.5 .5</probabilities></cpt>
<cpt id="B"><state id="b0"/><state id="b1"/><state id="b2"/>
<probabilities>.2 .3 .5</probabilities></cpt>
<cpt id="C"><state id="c0"/><state id="c1"/><parents>A B</parents>
<probabilities>{CHILD_FASTEST_VALUES}</probabilities></cpt>
</nodes><extensions><genie><node id="A"><name>Shown</name></node></genie></extensions></smile>
"""

GAUSSIAN_NET = """net {}
continuous node X {}
node Z { states = ("low" "high"); }
continuous node Y {}
potential (X) { data = normal ( -1, 4 ); }
potential (Z) { data = (0.3 0.7); }
potential (Y | X Z) {
  data = ( normal ( 2.5e-1 * X, 1 )
           normal ( 5 + -3 * X, 0.25 ) );
}
"""


def replace_xdsl_child(tag, content):
    head, _, tail = XDSL.partition('<cpt id="C">')
    states = '<state id="c0"/><state id="c1"/><parents>A B</parents>'
    return f'{head}<{tag} id="C">{states}{content}</{tag}>{tail.partition("</cpt>")[2]}'


DETERMINISTIC_XDSL = replace_xdsl_child(
    "deterministic", "<resultingstates>c0 c0 c1 c1 c1 c0</resultingstates>"
)
NOISY_MAX_XDSL = replace_xdsl_child(
    "noisymax",
    "<strengths>1 0 2 0 1</strengths><parameters>.8 .2 0 1  .5 .5 .3 .7 0 1  .1 .9</parameters>",
)
