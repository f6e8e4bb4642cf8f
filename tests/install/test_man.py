"""The man pages leave out no command, option, setting or function."""

import re

import pytest

from products import run
from testbed import BUILD, ROOT, WEIR

PAGES = "weir", "weir.ini", "libweir", "libweir-rpc", "libweir-mpi"


def page(staged, *words):
    return run("man", "--warnings=w", *words, MANPATH=staged / "share/man", MANWIDTH="400")


def commands():
    """Each command's options, from its help."""
    names = re.findall(r"^  ([a-z-]+(?: [a-z-]+)?) ", run(WEIR, "--help"), re.M)
    assert len(names) >= 30
    return {name: set(re.findall(r"^  (?:-\w,|   ) (--[-\w]+)", run(WEIR, *name.split(), "--help"),
                                 re.M)) for name in names}


def subsections(text):
    parts = re.split(r"^   (\S.*)\n", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2]))


def test_weir_8_has_every_command_and_option(staged):
    described = subsections(page(staged, "8", "weir"))
    for name, options in commands().items():
        text = described[f"weir {name}"]
        if like := re.search(r"Otherwise as (weir [a-z -]+)\.", text):
            text = described[like[1]]
        listed = set(re.findall(r"^ {7}(?:-\w, )?(--[-\w]+)(?: \S+)?\n {11}\S", text, re.M))
        assert listed == options - {"--help", "--json"}, name


def test_weir_ini_5_has_every_section_and_setting(staged, tmp_path):
    def choices(text):
        """What the parser offers in place of a word that it does not know."""
        (tmp_path / "weir.ini").write_text(text)
        error_out = run(WEIR, "apply", "--dry-run", tmp_path / "weir.ini", status=1,
                        WEIR_PIN_DIR=tmp_path)
        return set(re.findall(r"[-\w]+", error_out.partition("The choices are:")[2]))

    described = {heading.strip("[]").split()[0]: text
                 for heading, text in subsections(page(staged, "weir.ini")).items()}
    assert set(described) == choices("[unknown x]\n")
    for kind, text in described.items():
        heading = kind if kind == "weir" else f"{kind} x"
        listed = set(re.findall(r"^ {7}([-\w]+) = ", text, re.M))
        assert listed == choices(f"[{heading}]\nunknown = 1\n"), kind


def test_every_function_has_a_page_that_declares_it(staged):
    names = re.findall(r" T (weir_\w+)", run("nm", "-D", BUILD / "libweir.so"))
    pages = {name: page(staged, name) for name in ("libweir", "libweir-rpc")}
    assert len(names) >= 40
    for name in names:
        target = (staged / f"share/man/man3/{name}.3").resolve(strict=True)
        declaration = rf"^ +(int |uint64_t |void |const char \*){name}\("
        assert re.search(declaration, pages[target.stem], re.M), name


def test_every_public_type_and_constant_is_declared(staged):
    headers = "".join(path.read_text() for path in staged.glob("include/weir/*.h"))
    text = page(staged, "libweir") + page(staged, "libweir-rpc")
    declared = re.findall(r"^(?:(?:struct|enum) weir_\w+ \{|#define WEIR_\w+ )", headers, re.M)
    assert len(declared) >= 15 and [line for line in declared if line not in text] == []


def test_the_variables_are_those_that_the_code_reads(staged):
    sources = "".join(path.read_text() for path in ROOT.glob("user/**/*.c")
                      if "examples" not in path.parts)
    sections = [page(staged, name).partition("\nENVIRONMENT\n")[2] for name in PAGES]
    headings = re.findall(r"^ {7}(WEIR_.*)\n {11}\S", "".join(sections), re.M)
    assert set(", ".join(headings).split(", ")) == set(re.findall(r'"(WEIR_[A-Z_]+)"', sources))


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_typeset_cleanly(staged, name):
    text = page(staged, name)
    assert text.startswith(f"{name}(") and "SEE ALSO" in text
    assert not re.search(r"warning:|```|^ *@[a-z]|\\[-_*\[]", text, re.M)
