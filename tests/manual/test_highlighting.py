from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, String

ROOT = Path(__file__).resolve().parents[2]
FILES = sorted(file for folder in ("benchmarks", "docs", "dsl", "examples") for file in (ROOT / folder).rglob("*.para"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(ROOT).as_posix())
def test_every_program_is_read_without_an_error_token(file):
    tokens = get_lexer_for_filename(file.name).get_tokens(file.read_text(encoding="utf-8"))
    assert [text for kind, text in tokens if kind is Error] == []


@pytest.mark.parametrize(
    "text, word, kind",
    [
        ("layer conv[l](x)", "layer", Keyword.Declaration),
        ("layer σ(x)", "σ", Name.Function),
        ("optimizer = adam", "optimizer", Name),
        ("optimizer = adam", "adam", Name.Builtin),
        ("f as first", "first", Name.Label),
        ("f as shared tied", "shared", Keyword),
        ("f as layer with r", "with", Keyword),
        ("state under A", "state", Name),
        ("first.relu", "relu", Name),
        ("relu_like", "relu_like", Name),
        ("assert hops(main) <= 2", "assert", Keyword),
        ("f⊗g", "⊗", Operator),
        ("for i in 1..3", "..", Operator),
        ("decay = 5e-4", "5e-4", Number),
        ('import "a#b.para"', '"a#b.para"', String),
        ("relu # as if", "# as if", Comment.Single),
        ("relu $ tanh", "$", Error),
    ],
)
def test_kinds(text, word, kind):
    assert (kind, word) in list(get_lexer_by_name("para").get_tokens(text))
