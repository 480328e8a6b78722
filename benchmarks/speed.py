"""Runs the comparisons with pyhf, tuned JAX and NextStat, prints a summary, and draws the README's chart."""

from pathlib import Path

from matplotlib.figure import Figure

import gradient
import harness
import hessian
import sampling

COLOURS = {"pyhf": "#3b75af", "NextStat": "#c5752b", "tuned JAX": "#5a9e5a"}


def draw(gains: dict[tuple[str, str], float], path: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, jobs = figure.subplots(), list(dict.fromkeys(job for job, _ in gains))
    places = {key: i + 0.6 * jobs.index(key[0]) for i, key in enumerate(gains)}
    for (job, peer), gain in gains.items():
        bar = axes.barh(places[job, peer], gain, color=COLOURS[peer])
        axes.bar_label(bar, [f" {harness.rounded(gain)}× {peer}"])
    middles = [[place for key, place in places.items() if key[0] == job] for job in jobs]
    axes.set_yticks([sum(each) / len(each) for each in middles], jobs)
    axes.set(xscale="log", xlim=(1, 8 * max(gains.values())), xlabel="times as fast, on two CPU cores")
    axes.xaxis.set_major_formatter("{x:,.0f}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = harness.workspace_parser(__doc__)
    parser.add_argument("--chart", type=Path, default=Path(__file__).parents[1] / "docs/images/speed.png")
    arguments = parser.parse_args()
    paths = harness.workspaces(arguments)
    harness.describe_machine()
    points, batches, dense = gradient.single_points(paths), gradient.batches(paths), hessian.hessians(paths)
    rates, command = sampling.effective_samples(paths), sampling.whole_command(paths)
    best = max(sampling.SAMPLERS, key=rates.last)
    ess = "Effective samples a second\n(peers partly projected)"
    compared = {
        ("Value and gradient", "pyhf"): (points.last("× pyhf"), 150),
        ("Value and gradient", "NextStat"): (points.last("× NextStat"), 150),
        ("Value and gradient", "tuned JAX"): (points.last("× tuned JAX"), 6),
        ("Dense Hessian", "pyhf"): (dense.last("× pyhf"), 500),
        ("Dense Hessian", "tuned JAX"): (dense.last("× tuned JAX"), 20),
        (ess, "pyhf"): (rates.last(best) / rates.last("NumPyro on pyhf"), 100),
        (ess, "NextStat"): (rates.last(best) / rates.last("NextStat"), 100),
        ("The whole command, cold\n(peer projected)", "pyhf"): (command.last("× pyhf"), 20),
    }
    summary = harness.Table(f"Summary; the best sampler is {best}", ["ratio", "measured", "target"])
    for (job, peer), figures in compared.items():
        summary.add(f"{job.splitlines()[0]}, × {peer}", figures)
    summary.add(
        "Value and gradient, × tuned JAX on the worst workspace", [min(points.column("× tuned JAX")), 3]
    )
    summary.add("A batch on all threads, × one thread", [batches.last("× one thread"), 1.7])
    summary.add("A point in a batch, × one pyhf gradient", [batches.last("× one pyhf gradient"), 500])
    summary.add("The command, in pyhf gradients (lower is better)", [command.last("in pyhf gradients"), 2000])
    summary.add("Its least ESS", [command.last("least ESS"), 1000])
    summary.add("HVP ÷ gradient (lower is better)", [dense.last("HVP ÷ gradient"), 2.5])
    draw({key: gain for key, (gain, _) in compared.items()}, arguments.chart)


if __name__ == "__main__":
    main()
