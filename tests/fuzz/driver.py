import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--seed", type=int, default=0, help="of the first case; each has the next")
    made.add_argument("--cases", type=int, default=10**12)
    made.add_argument("--seconds", type=float, default=600)
    return made


def run(case, arguments, threads=1):
    """Counts what case(seed) returns. Whatever it raises is a finding."""
    deadline = time.monotonic() + arguments.seconds

    def share(first):
        outcomes = Counter()
        for seed in range(arguments.seed + first, arguments.seed + arguments.cases, threads):
            if time.monotonic() > deadline:
                break
            try:
                outcomes[case(seed)] += 1
            except Exception as error:
                outcomes["FAILED"] += 1
                print(f"--seed {seed} --cases 1: {error!r:.300}", file=sys.stderr)
                if arguments.cases == 1:
                    raise
        return outcomes

    with ThreadPoolExecutor(threads) as pool:
        outcomes = sum(pool.map(share, range(threads)), Counter())
    print(dict(outcomes))
    sys.exit("FAILED" in outcomes)
