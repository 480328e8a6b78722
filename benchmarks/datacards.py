"""Times gradients of real datacards beside the `jax.numpy` references, and the way from file to limit."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import dualmode as dm
import harness
from dualmode.histfactory.kernel import from_table, reference

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "formats"
CARDS = {
    "H → WW": "hww_2011__comb_hww",
    "H → ττ, 8 TeV": "htt_tt_8TeV__htt_multiple_regions",
    "heavy H → ττ": "mssm_htt_ci__template-analysis_shapeInterp",
    "ttγ": "ttgamma_1L__cms-ttg-1l",
    "four tops": "tttt_2016_2L__combined_dil",
}


def gradients(model: dm.histfactory.Model) -> list[float]:
    """Ours, and those of the references from the model and from its table, in µs."""
    points, operands = harness.typical_points(model, 16), (jnp.asarray(model.table), jnp.asarray(model.data))
    densities = {
        "ours": model.logpdf,
        "model": lambda x: reference.logpdf(model.binned, x, model.data),
        "table": lambda x: from_table.logpdf((*model.sizes, 1), x, *operands)[0],
    }
    loops = {name: harness.compiled_loop(jax.value_and_grad(f), points) for name, f in densities.items()}
    for name in ("model", "table"):
        harness.require_equal(name, loops["ours"](len(points)), loops[name](len(points)))
    return [1e6 * taken for taken in harness.time_per_call(loops).values()]


def file_to_limit(card: Path, mass: float, expected: float) -> float:
    command = [sys.executable, "-m", "dualmode", "fit", str(card), "--mass", str(mass), "--limit", "--json"]
    outputs: list[bytes] = []
    taken = harness.seconds(
        lambda: outputs.append(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    )
    harness.require_equal(
        "the limit", json.loads(outputs[0])["limits"]["cls"]["observed"] / expected, 1.0, 0.01
    )
    return taken


def main() -> None:
    if not FOLDER.exists():
        raise SystemExit("this benchmark needs the datacards in ../shared/formats")
    harness.describe_machine()
    columns = [
        "card",
        "dualmode, µs",
        "reference, µs",
        "from the table, µs",
        "× the faster",
        "file to limit, s",
    ]
    table = harness.Table("Value and gradient, and the whole command", columns)
    for label, name in CARDS.items():
        answers = json.loads((FOLDER / f"reference/combine/{name}.json").read_text())
        card, mass = FOLDER / answers["file"], answers["mass"]
        ours, *theirs = gradients(dm.histfactory.load(card, mass=mass))
        table.add(
            label,
            [ours, *theirs, min(theirs) / ours, file_to_limit(card, mass, answers["limit"]["observed"])],
        )
    table.add_geometric_mean()


if __name__ == "__main__":
    main()
