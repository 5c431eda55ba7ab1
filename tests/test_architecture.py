import ast
from pathlib import Path

import onnxmend

ORDER = """errors progress findings memory isolation model wording analysis targets explaining rewriting
    folding lowerings batching bounding rules engine verification builder precision jetson cutting deployment
    pipeline reports cli __init__ __main__""".split()  # noqa: SIM905


def test_imports_point_only_backwards():
    root, forwards = Path(onnxmend.__file__).parent, []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("onnxmend."):
                imported = node.module.split(".")[1]
                forwards += [(path.name, node.module)] * (ORDER.index(imported) > ORDER.index(own))
    assert not forwards
