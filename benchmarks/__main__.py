"""Time thoraxrl beside its baselines, on the same work, in one run."""

import argparse
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

from benchmarks import classifier, data, grpo, reward, search, transformers_writer, writer
from benchmarks.measure import Measured, Setting, matrix_product_rate, measure_in_turns
from benchmarks.nltk_wordnet import WORDNET
from benchmarks.workload import DEFAULT_DATA, write_workload

COMPARISONS = {
    "report_rl_step_vs_transformers": (transformers_writer.our_rl_step, transformers_writer.rl_step),
    "report_group_step_vs_transformers": (transformers_writer.our_group_step, transformers_writer.group_step),
    "report_beam_vs_transformers": (transformers_writer.our_beam, transformers_writer.beam),
    "grpo_step_vs_trl": (grpo.our_step, grpo.trl_step),
    "search_vs_separate_runs": (search.our_search, search.separate_runs),
    "report_rl_step": (writer.our_rl_step, writer.plain_rl_step),
    "report_beam": (writer.our_beam, writer.plain_beam),
    "report_ce_step": (writer.our_ce_step, writer.plain_ce_step),
    "classify_step": (classifier.our_step, classifier.plain_step),
    "reward": (reward.ours, reward.nltk_and_rouge_score),
    "data_epoch": (data.our_epoch, data.decoding_epoch),
    "cache_build": (data.our_cache_build, data.pillow_loop),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(COMPARISONS)}")
    parser.add_argument("--json", action="store_true", help="print {name: times faster than the baseline}")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="a data set with reports")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=4, help="repeat each timing for at least this long")
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="for both sides")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - COMPARISONS.keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")

    if "reward" in (arguments.names or COMPARISONS) and not WORDNET.is_dir():
        parser.error(f"the reward's baseline needs WordNet in {WORDNET}: apt-get install wordnet-base")

    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(Path(scratch), arguments.threads, arguments.seconds, arguments.precision)
        write_workload(arguments.data, setting.data)
        product = cache(lambda: measure_in_turns([matrix_product_rate], setting)[0])
        ratios, table = {}, sys.stderr if arguments.json else sys.stdout
        for name in arguments.names or COMPARISONS:
            ours, baseline = measure_in_turns(COMPARISONS[name], setting)
            ratios[name] = round(baseline.seconds / ours.seconds, 2)
            notes = [f"{ours.seconds:.4g} s against {baseline.seconds:.4g} s"]
            if ours.operations and not arguments.json:
                notes += _network_notes(ours, baseline, product())
            print(f"{name}: {ratios[name]}x; {'; '.join(notes)}", file=table, flush=True)
    if arguments.json:
        print(json.dumps(ratios))


def _network_notes(ours: Measured, baseline: Measured, product: Measured) -> list[str]:
    rate = product.operations / product.seconds
    return [
        f"{ours.operations / ours.seconds / rate:.0%} of the matrix-product rate ({rate / 1e9:.0f} GFLOPS)",
        f"peak {ours.peak_bytes / 1e9:.2f} GB against {baseline.peak_bytes / 1e9:.2f} GB",
        f"{ours.overhead:.1%} in RLlib and the environments",
    ]


if __name__ == "__main__":
    main()
