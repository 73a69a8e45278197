"""The one definition of the syntax, `para.lark`, and its parser."""

from contextlib import suppress
from pathlib import Path

from lark import Lark
from lark.lark import PostLex
from platformdirs import user_cache_path


def build_parser(postlex: PostLex) -> Lark:
    """The LALR parser. lark keeps its tables in the user's cache if it can, and rebuilds them when they are stale."""
    folder = user_cache_path("paralang")
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return Lark(
        Path(__file__).with_name("para.lark").read_text("utf-8"),
        start="file",
        parser="lalr",
        lexer="basic",
        postlex=postlex,
        propagate_positions=True,
        cache=str(folder / "parser"),
    )
