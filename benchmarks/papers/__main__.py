"""Repeat both papers' experiments: print the tables of docs/algorithms.md and redraw its plots.

python -m benchmarks.papers [searches] [anomalies] [bandits] [real] [steps] [--cesnet FILE]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.papers import bandit_rivals, search_rivals
from benchmarks.papers import bandits as problems
from benchmarks.papers.trees import SETTINGS, Tree, measure, policy
from prefixhunter import ExtremeHunter, PosteriorSearch, TailHunter, Tasks

ROOT = Path(__file__).parents[2]
BANDITS = {
    "TailHunter": TailHunter,
    "ExtremeHunter, Hill": ExtremeHunter,
    "ExtremeHunter, poster": partial(ExtremeHunter, estimator="poster"),
    "UCB1": bandit_rivals.Ucb1,
    "ThresholdAscent": bandit_rivals.ThresholdAscent,
    "QoMax-SDA": bandit_rivals.QoMaxSda,
    "Round-robin": bandit_rivals.RoundRobin,
}


def seeds(runs, args):
    """Constants were chosen on seeds below 5,000."""
    return range(args.seed, args.seed + max(1, round(runs * args.runs)))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def save(figure, name, args):
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    args.plots.mkdir(exist_ok=True)
    figure.savefig(args.plots / f"{name}.png", dpi=110)


def searches(args):
    """Figure 2 of the TASKS paper."""
    depths = (3, 6, 10, 13, 16)
    figure, (risk, errors) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
    header("Samples, errors", *(f"{2**depth:,} leaves" for depth in depths))
    for name, find, runs, deepest in [
        ("PosteriorSearch", policy(PosteriorSearch), 1000, 16),
        ("Tasks", policy(Tasks), 4000, 16),
        ("Tasks, Theorem 1", policy(Tasks, min_distance=SETTINGS["paper"].min_distance), 500, 16),
        ("DS", search_rivals.ds, 200, 13),
        ("Chernoff, simplified", search_rivals.chernoff, 200, 13),
        ("CBRW, as printed", search_rivals.cbrw, 200, 16),
        ("CBRW, tuned", search_rivals.tuned_cbrw, 100, 16),
    ]:
        own = [depth for depth in depths if depth <= deepest]
        samples, wrong = np.array([measure(find, "paper", d, seeds(runs, args)) for d in own]).T
        cells = [f"{n:,.0f}, {e:.1%}" for n, e in zip(samples, wrong, strict=True)]
        row(name, *cells, *["not run"] * (len(depths) - len(own)))
        risk.loglog(np.exp2(own), wrong + search_rivals.COST * samples, "o-", label=name)
        errors.semilogx(np.exp2(own), 100 * wrong, "o-")
    risk.set(xlabel="Leaves", title="Bayes risk: errors + 0.01 a sample")
    errors.set(xlabel="Leaves", title="Wrong leaf, %")
    save(figure, "searches", args)


def anomalies(args):
    """PosteriorSearch on other anomalies and on none, with a known baseline and a learnt one."""
    header("1,024 leaves", *SETTINGS, "no anomaly, 8 leaves", "no anomaly")
    for name, past in [("known CDF", None), ("2,000 past samples", 2000)]:
        find = policy(PosteriorSearch, past, budget=3000)
        results = [measure(find, setting, 10, seeds(500, args)) for setting in SETTINGS]
        results += [measure(find, "shift", d, seeds(n, args), 0) for d, n in [(3, 500), (10, 100)]]
        row(f"PosteriorSearch, {name}", *(f"{n:,.0f}, {e:.1%}" for n, e in results))


def bandits(args):
    """The poster's two experiments, and one at the scale of a network."""
    experiments = [
        ("Exact Pareto", problems.exact_pareto, 10_000, 20),
        ("Approximate Pareto", problems.approximate_pareto, 10_000, 100),
        ("100 byte counts", problems.byte_counts, 100_000, 5),
    ]
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained", sharey=True)
    header("Pulls of the best source", *(e[0] for e in experiments), "Approximate, times 1,000")
    for name, bandit in BANDITS.items():
        more = 4 if "Hunter" in name else 1  # they are quick, and the comparison is close
        shares = []
        for axes, (title, problem, horizon, runs) in zip(panels, experiments, strict=True):
            best = [
                problems.best_pulls(bandit, problem, horizon, s) for s in seeds(more * runs, args)
            ]
            pulls = np.arange(1, horizon + 1)
            style = "--" if "poster" in name else "-"  # or it hides Hill's
            axes.plot(pulls, 100 * np.mean(best, axis=0).cumsum() / pulls, style, label=name)
            axes.set(xlabel="Pulls", title=title)
            shares.append(np.mean(best))
        scaled = partial(
            problems.best_pulls, bandit, problems.approximate_pareto, 10_000, unit=1000
        )
        shares.append(np.mean([scaled(seed) for seed in seeds(more * 100, args)]))
        row(name, *(f"{share:.1%}" for share in shares))
    panels[0].set_ylabel("Pulls of the best source so far, %")
    save(figure, "bandits", args)


def real(args):
    """The share of the 100 largest values of real addresses that each policy catches."""
    if not args.cesnet:
        print("\nGive --cesnet FILE for the experiment on real series.")
        return
    series = {c: problems.read_cesnet(args.cesnet, f"n_{c}") for c in ("bytes", "packets", "flows")}
    series |= {f"{name}, second half": s[len(s) // 2 :] for name, s in series.items()}
    header("Largest values caught", *series)
    for name, bandit in BANDITS.items():
        caught = partial(problems.largest_caught, bandit)
        runs = seeds(100 if name in ("TailHunter", "UCB1") else 5, args)  # these two are close
        shares = np.array([[caught(s, seed) for seed in runs] for s in series.values()])
        row(name, *(f"{s.mean():.1%} ± {100 * s.std() / len(s) ** 0.5:.1f}" for s in shares))


def steps(args):
    """CPU time of one ask and one tell, with the drawing of samples."""
    header("Microseconds a step", "10 sources", "10,000 sources")
    values = (1 + np.random.default_rng(args.seed).pareto(2, 100_000)).tolist()
    for name in list(BANDITS)[:3]:
        costs = []
        for sources in (10, 10_000):
            hunter, began = BANDITS[name](sources, len(values), seed=1), time.process_time()
            for value in values:
                hunter.ask()
                hunter.tell(value)
            costs.append(1e6 * (time.process_time() - began) / len(values))
        row(name, *(f"{cost:.1f}" for cost in costs))

    header("Microseconds a step", "Depth 10", "Depth 32")
    for search_type in (Tasks, PosteriorSearch):
        costs = []
        for depth in (10, 32):
            probes, began = 0, time.process_time()
            for seed in seeds(100, args):
                tree = Tree("paper", depth, seed)
                search = search_type(depth, tree.setting.cdf, seed=seed)
                while (probe := search.ask()) is not None:
                    search.tell(tree.draw(*probe))
                    probes += 1
            costs.append(1e6 * (time.process_time() - began) / probes)
        row(search_type.__name__, *(f"{cost:.0f}" for cost in costs))


def main():
    parts = {part.__name__: part for part in (searches, anomalies, bandits, real, steps)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cesnet", type=Path, help="CESNET-TimeSeries24 addresses, as Parquet")
    parser.add_argument("--runs", type=float, default=1, help="multiplies every number of runs")
    parser.add_argument("--seed", type=int, default=5000, help="the first seed")
    parser.add_argument("--plots", type=Path, default=ROOT / "docs" / "images")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()
