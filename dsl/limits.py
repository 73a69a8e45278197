"""How large a program may be. Beyond these, checking refuses at once instead of running out of time or memory."""

SOURCE_CHARACTERS = 1_000_000
SYNTAX_DEPTH = 150  # expressions and blocks inside one another
NESTING = 50  # definitions that use one another, and imports
BOXES = 200_000  # in one diagram, with every repetition and definition expanded
WHOLE_NUMBER = 2**63
SIZE_TERMS = 64  # of a size that is a polynomial in unbound dims, and factors in each term
AXES = 16
ROW_WIDTH = 2**31 - 1  # numbers in one row of a value, or in one parameter
TRIAL_NUMBERS = 50_000_000  # in all the values of one trial of a cell
PARAMETERS = 2**32  # 16 GiB in float32
