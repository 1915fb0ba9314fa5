"""How well search reads a file of questions, in the format of replay/gate/wordings.toml."""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.api.admin import open_admin
from pipeline.api.settings import load_settings
from pipeline.events.policy import PolicyRules
from replay.bench.measuring import print_figures
from replay.demo.scenarios import SCENARIOS
from replay.gate.method import Event
from replay.gate.ordered import make_ordered
from replay.gate.run import FULL
from replay.gate.semantic import Wordings, make_descriptions, read_wordings
from replay.gate.stored import Stored, fresh_settings, replay_into
from replay.gate.workload import scenario_workload

# More than the gate asks, so that every wording of a long file has its turn.
ASKED = 120


def score(name: str, wordings: Wordings, folder: Path, misses: bool) -> None:
    scenario = SCENARIOS[name](FULL.seed, FULL.hours, FULL.tracks)
    workload = scenario_workload(scenario, PolicyRules())
    given = scenario, workload, ASKED, FULL.seed, wordings
    questions = [*make_descriptions(*given), *make_ordered(*given)]
    settings = fresh_settings(workload, folder, load_settings().embedding_model)
    if not settings.store.exists():
        replay_into(settings, workload)
    right: dict[str, list[bool]] = defaultdict(list)
    with open_admin(settings) as store:
        model = Stored(store, workload).build_index()
        for asked in questions:
            hits = store.search(asked.text, start=asked.from_ns, end=asked.to_ns, limit=1)
            found = Event(hits[0].track, hits[0].from_ns, hits[0].to_ns) if hits else None
            right[asked.kind].append(asked.is_met_by(found))
            if misses and not right[asked.kind][-1]:
                read = " ".join([f"{hits.understood.text}.", *hits.understood.notes])
                print(f"{asked.kind}: {asked.text} | {read} | {hits[0].text if hits else 'No hit'}")
    percents = {kind: 100 * sum(own) / len(own) for kind, own in right.items()}
    print_figures({"scenario": name, "model": model or "none"}, percents, digits=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each wrong answer")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the stores, to use again")
    arguments = parser.parse_args()
    try:
        wordings = read_wordings(arguments.file)
    except (OSError, ValueError) as error:
        parser.error(f"{arguments.file}: {error}")
    with TemporaryDirectory(prefix="trackseal-wordings-") as folder:
        for name in SCENARIOS:
            try:
                score(name, wordings, (arguments.keep or Path(folder)) / name, arguments.misses)
            except KeyError as error:
                parser.error(f"{arguments.file} lacks the key, or has the unknown field, {error}.")


if __name__ == "__main__":
    main()
