import ast
import json
import zipfile

from support import ROOT, shell

LAYERS = {"data": 0, "metrics": 0, "agents": 1, "envs": 1, "policies": 2, "runs": 3, "cli": 4}


def test_imports_point_one_way():
    for layer, height in LAYERS.items():
        for file in (ROOT / "thoraxrl" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                parts = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
                if parts[:1] == ["thoraxrl"] and len(parts) > 1 and parts[1] in LAYERS.keys() - {layer}:
                    assert LAYERS[parts[1]] < height or height == LAYERS[parts[1]] == 0, file


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    script = f"""
    python -m build --no-isolation --outdir dist "{ROOT}" >&2
    pip install --no-deps --no-index --target site dist/*.whl >&2
    export PYTHONPATH=$PWD/site
    python -c 'import thoraxrl; assert "/site/" in thoraxrl.__file__'
    site/bin/thoraxrl demo --json
    """
    done = shell(script, tmp_path)
    result = json.loads(done.stdout)
    assert "synthetic" in done.stderr
    assert result["classify"]["metrics"]["mean_auc"] > 0.9
    assert result["report"]["metrics"]["bleu_4"] > 0.85
    assert "thoraxrl/tune_configs/epsilon.yaml" in zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
