"""Size limits of a model and its files, as listed in docs/reference/limits.md.

Two limits are defined in lower layers: `files.MAX_TEXT_BYTES` and `errors.MAX_PROBLEMS`.
"""

MAX_VARIABLES = 2**25
MAX_STATES = 65_535
MAX_LABELS = 2**26  # total states of all distinct domains
MAX_ITERATIONS = 2**26  # of one statement, or of one sum
MAX_ELEMENTS = 2**27  # of a constant, of data, or of an expression over all of its iterations
MAX_CONSTANT_ELEMENTS = 2**28  # total over all constants
MAX_TERMS = 2**26  # total factors and energy terms
MAX_PRODUCT_TERMS = 2**25  # in the expansion of one product
MAX_MULTIPLICATIONS = 2**36  # in one product of constant matrices
MAX_NESTING = 50  # of loops, and of expressions
MAX_ENTRIES = 2**26  # of one table
MAX_AXES = 32
MAX_GATE_INPUTS = 20_000
MAX_TOTAL_GATE_INPUTS = 2**19
MAX_GATE_ENTRIES = 2**27  # of the tables of all gates
MAX_CAUSES = 2**23  # over all the noisy gates of one line
MAX_GATE_VALUES = 4096  # distinct values of a gate's partial result
MAX_QUERIES = 10_000  # from one statement in a loop
MAX_JOINT_CELLS = 65_536
MAX_CHOICES = 256  # states of a node with continuous parents, or of an index into continuous values
MAX_VARYING_MATRIX_ROWS = 32  # rows of a covariance or precision that depends on a parent
MIN_SCALE, MAX_SCALE = 1e-150, 1e150  # of a scale, rate or shape, so that its square stays in range
MAX_CHAIN_STATES = 8192

MAX_DATA_BYTES = 8 * MAX_ELEMENTS  # of an array in a file
MAX_XML_TAGS = 2**25
MAX_XML_DEPTH = 1000
MAX_WORKBOOK_BYTES = 2**30  # uncompressed
MAX_SHEET_CELLS = 2**26  # in the bounding box of a worksheet's values
MAX_TITLE_LINES = 50  # above the header of a spreadsheet
MAX_LINE_LENGTH = 2**25  # characters, in a table of cases
MAX_COLUMNS = 2**21  # in a table of cases
