import ast
import subprocess
import sys
from pathlib import Path

import jetgauge

PACKAGE = Path(jetgauge.__file__).parent


def imports():
    """By module, those of ours that it imports anywhere, in functions too."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).replace(".__init__", ""): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
                module = getattr(node, "module", alias.name)
                graph[name].add(f"{module}.{alias.name}" if f"{module}.{alias.name}" in files else module)
    return graph


def test_there_is_no_import_circle():
    left = imports()
    while leaves := [name for name, needs in left.items() if not needs & left.keys()]:
        left = {name: needs for name, needs in left.items() if name not in leaves}
    assert list(left) == []


def test_only_the_command_line_imports_click():
    assert {name.split(".")[1] for name, needs in imports().items() if "click" in needs} == {"cli"}


def test_the_exporter_imports_no_numpy_even_for_its_page():
    modules = "jetgauge.exporter.page, jetgauge.sampling.sampler, jetgauge.cli.serve"
    code = f"import sys, {modules}; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
