"""One run of the adaptation study: a stream of payments, decided by several detectors while labels come late."""

import tempfile
import tomllib
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.store import Store
from fraudgate.decisions.actions import APPROVE, DECLINE
from fraudgate.decisions.scorer import Scorer
from fraudgate.features.history import counting
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.labels import NewLabel
from fraudgate.inputs.schema import SchemaFile
from fraudgate.ledger import Ledger
from fraudgate.ledger.configurations import Configuration
from fraudgate.ledger.payments import Entry
from fraudgate.ledger.tables import pack_inputs
from fraudgate.monitoring.alarms import alarms
from fraudgate.monitoring.drift import measure_drift
from fraudgate.monitoring.results import settled_decisions, summarise
from fraudgate.settings import Settings
from fraudgate.times import DAY
from fraudgate_training.data import dataset, simulation
from fraudgate_training.detectors.scaling import Scaler
from fraudgate_training.detectors.xgboost import PARAMETERS, XGBoost
from fraudgate_training.fitting import pipeline
from fraudgate_training.learning.learner import Learner
from ledger_sql import sql


class Plan(NamedTuple):
    """In days. The first 30 of a stream only warm up history."""

    delay: int
    fitted: int
    live: int
    learn_every: int
    rivals: bool = True
    """Whether the Gaussian and the DQNs run too. Without them, the loop refits the trees alone."""


WARM_UP = 30
SIMULATED = Plan(delay=3, fitted=45, live=72, learn_every=6)
LOOP_ALONE = SIMULATED._replace(learn_every=12, rivals=False)
HANDBOOK = Plan(delay=7, fitted=34, live=112, learn_every=28)
NEW_PATTERN_DAY = 12
"""Of the live days."""
SETTINGS = Settings()
TREES = XGBoost(legitimate_per_fraud=30, parameters=PARAMETERS | {"max_bin": 256})
"""Five times as quick to fit as the default. The frozen model has the same."""
LOOP = "Learn and promote"
HANDBOOK_SCHEMA = SchemaFile(
    label="TX_FRAUD",
    id="TRANSACTION_ID",
    time="TX_DATETIME",
    timezone="UTC",
    amount="TX_AMOUNT",
    label_delay="7d",
    ignore=("TX_FRAUD_SCENARIO", "TX_TIME_SECONDS", "TX_TIME_DAYS"),
    entities={"card": "CUSTOMER_ID", "terminal": "TERMINAL_ID"},
)


@cache
def _handbook(path):
    return dataset.load(path, HANDBOOK_SCHEMA)


def _stream(scenario, seed, plan, handbook, folder):
    """The payments, with history from all their labels, and the name of each fraud's pattern."""
    if scenario == "handbook":
        # History comes from every payment. Each seed then takes another fifth of the cards.
        whole = _handbook(handbook)
        return whole.take((whole.payments.texts["CUSTOMER_ID"].codes % 5 == seed % 5).nonzero()[0]), None
    opening = WARM_UP + plan.fitted + plan.delay
    new_pattern_day = None if scenario == "steady" else opening + NEW_PATTERN_DAY
    made = simulation.simulate(days=opening + plan.live, new_pattern_day=new_pattern_day, seed=seed)
    made.write_parquet(folder / "stream.parquet")
    schema = SchemaFile.model_validate(tomllib.loads(simulation.SCHEMA))
    return dataset.load(folder / "stream.parquet", schema), made["pattern"].fill_null("").to_numpy()


class Replay:
    """`blind`: a decline never gets a label, in the ledger or in history, and every challenger is promoted."""

    def __init__(self, stream, plan, seed, folder, *, blind):
        self.stream, self.plan, self.seed, self.blind = stream, plan, seed, blind
        self.opening = (stream.payments.times.min() // DAY + WARM_UP + plan.fitted + plan.delay) * DAY
        self.days = (stream.payments.times - self.opening) // DAY
        self.store, self.ledger = Store(folder / "store"), Ledger(folder / "ledger.db")
        sql(self.ledger).execute("PRAGMA synchronous = OFF")
        models = ["xgboost", *["dqn"] * plan.rivals]
        self.learner = Learner(
            store=self.store, ledger=self.ledger, settings=SETTINGS, models=models, trees=TREES, seed=seed
        )
        self.decisions, self.checks, self.promotions, self.agent = {}, [], [], None

        fitting = stream.take(self.between(-plan.fitted - plan.delay, -plan.delay))
        self.frozen = pipeline.train(fitting, [TREES, *pipeline.choose(models)[0][1:]], seed=seed).bundle
        self.store.promote(self.frozen, over=None)
        self.scorers = dict.fromkeys(["Frozen", LOOP], _scorer(self.frozen))
        if plan.rivals:
            self.scorers["Gaussian"] = _scorer(self.frozen, "gaussian")
            self._take_up(self.frozen)
            self._train_agent(fitting)
        if not blind:
            # As in a service that has been running: the ledger starts with the period that the model was fitted on.
            self.serve(self.between(-plan.fitted - plan.delay, 0), [LOOP])
            self.report(self.between(-plan.fitted - plan.delay, -plan.delay), self.opening)

    def between(self, first, end):
        return ((self.days >= first) & (self.days < end)).nonzero()[0]

    def run(self):
        step = self.plan.delay
        for day in range(step, self.plan.live + 1, step):
            now, today, labelled = (
                self.opening + day * DAY,
                self.between(day - step, day),
                self.between(day - 2 * step, day - step),
            )
            self.serve(today, self.scorers)
            self.report(labelled, now)
            if self.agent:
                self._of("The paper's DQN")[today] = DECLINE * self.agent.flags(self._states(today))
                self.agent.play(self._states(labelled), self.stream.labels[labelled])
            self._check(day, now)
            if day % self.plan.learn_every == 0 and day < self.plan.live:
                self._learn(day, now)

    def serve(self, rows, arms):
        for arm in arms:
            part, scorer = self._as_known(rows, arm), self.scorers[arm]
            matrix = part.matrix(scorer.encoder)
            probabilities = scorer.model.probabilities(matrix)
            self._of(arm)[rows] = scorer.policy.decide(part.payments, probabilities, part.history).actions
            if arm == LOOP:
                self._record(rows, part.payments, matrix, probabilities)

    def report(self, rows, now):
        """Chargebacks and, unless blind, the truth about declines. Other approvals are left to mature."""
        declined, frauds = self._of(LOOP)[rows] != APPROVE, self.stream.labels[rows] == 1
        told = rows[frauds & ~declined if self.blind else frauds | declined]
        self.ledger.labels.load([NewLabel(str(row), bool(self.stream.labels[row])) for row in told], now=now)

    def flip_labels(self):
        """Learn once more, with a fifth of the labels before the trial wrong."""
        now = self.opening + self.plan.live * DAY
        rows = self.between(-self.plan.fitted, self.plan.live - self.plan.delay - self.learner.test_seconds / DAY)
        wrong = np.random.default_rng(self.seed).choice(rows, len(rows) // 5, replace=False)
        self.ledger.labels.load([NewLabel(str(row), not self.stream.labels[row]) for row in wrong], now=now)
        before = self.store.current
        assert self.learner.learn(now).challenger
        trial = self.learner.promote(now)
        return self.store.current != before, str(trial)

    def daily_costs(self, arm):
        rows = self.between(0, self.plan.live)
        costs = SETTINGS.costs.incurred(
            self._of(arm)[rows], self.stream.labels[rows], self.stream.payments.amounts[rows]
        )
        return np.bincount(self.days[rows].astype(int), costs, self.plan.live).tolist()

    def _of(self, arm):
        return self.decisions.setdefault(arm, np.full(len(self.stream), APPROVE))

    def _as_known(self, rows, arm):
        part = self.stream.take(rows)
        if not self.blind:
            return part
        # A label counts in history one delay after its payment, and a step is no longer, so none of these do yet.
        so_far = np.arange(rows[-1] + 1)
        reported = (self.stream.labels * (self._of(arm) == APPROVE))[so_far]
        updates = counting.Updates.of(self.stream.payments.take(so_far), reported)
        recipe = Recipe.of(part.schema)
        return replace(part, history=counting.replay(recipe, updates, recipe.width_for(part.schema), rows))

    def _record(self, rows, payments, matrix, probabilities):
        scorer = self.scorers[LOOP]
        configuration = Configuration.of(scorer.bundle, scorer.model.name, scorer.policy)
        self.ledger.configurations.register(configuration)
        names = [*scorer.schema.numeric, *payments.texts]
        cells = zip(*payments.numbers.T.tolist(), *(texts.cells() for texts in payments.texts.values()), strict=True)
        columns = (
            rows,
            payments.times,
            payments.amounts,
            probabilities,
            self._of(LOOP)[rows],
            scorer.anomaly_scores(matrix),
        )
        entries = [
            Entry(
                str(row), moment, moment, amount, configuration.id, pack_inputs(dict(zip(names, inputs, strict=True))),
                probability, decision, None, features.tobytes(), f'{{"anomaly_score": {anomaly}}}',
            )
            for inputs, features, row, moment, amount, probability, decision, anomaly in zip(
                cells, matrix, *(column.tolist() for column in columns), strict=True
            )
        ]  # fmt: skip
        self.ledger.payments.add(entries)

    def _check(self, day, now):
        scorer, newest = self.scorers[LOOP], self.ledger.payments.newest()
        drift = measure_drift(self.ledger, scorer.bundle, scorer.model.name, newest)
        settled = settled_decisions(self.ledger, newest, maturity=self.plan.delay * DAY, now=now)
        outcomes = None if settled is None else summarise(self.ledger, settled)
        self.checks.append(
            msgspec.to_builtins({"day": day, "drift": drift, "outcomes": outcomes, "alarms": alarms(drift, outcomes)})
        )

    def _learn(self, day, now):
        if challenger := self.learner.learn(now).challenger:
            if self.plan.rivals:
                self._take_up(challenger)
            if self.blind:
                self.store.promote(challenger, over=self.store.current)
            else:
                self.learner.promote(now)
            if self.store.current.name == challenger.version:
                self.scorers[LOOP] = _scorer(Bundle.read(self.store.path))
                self.promotions.append([day, challenger.manifest.default_model])

    def _take_up(self, bundle):
        """These two follow every challenger at once and untested, which compares the DQN with the trees."""
        self.scorers |= {"Our DQN": _scorer(bundle, "dqn"), "Refitted trees": _scorer(bundle, "xgboost")}

    def _train_agent(self, fitting):
        """On the paper's kind of sample. From then on it learns from each payment as its label arrives."""
        from fraudgate_training.detectors.dqn_paper import PaperAgent

        matrix = fitting.matrix(self.scorers["Frozen"].encoder)
        self.scaler = Scaler.fit(matrix)
        others = np.random.default_rng(self.seed).permutation((fitting.labels == 0).nonzero()[0])[:3000]
        rows = np.r_[others, fitting.labels.nonzero()[0]]
        self.agent = PaperAgent(self.scaler.width, self.seed)
        self.agent.train(self.scaler.transform(matrix[rows]), fitting.labels[rows], length=1000)

    def _states(self, rows):
        return self.scaler.transform(self.stream.take(rows).matrix(self.scorers["Frozen"].encoder))


def _scorer(bundle, model=None):
    return Scorer(bundle, costs=SETTINGS.costs, model=model)


def replay(scenario, seed, handbook):
    plan = {"handbook": HANDBOOK, "drift": SIMULATED}.get(scenario, LOOP_ALONE)
    with tempfile.TemporaryDirectory() as scratch:
        stream, patterns = _stream(scenario, seed, plan, handbook, Path(scratch))
        made = Replay(stream, plan, seed, Path(scratch), blind=scenario == "blind")
        with closing(made.ledger):
            made.run()
            arms = [*made.scorers, *(arm for arm in made.decisions if arm not in made.scorers)]
            found = {"costs": {arm: made.daily_costs(arm) for arm in arms}, "promotions": made.promotions}
            if scenario == "steady":
                found["flipped"] = made.flip_labels()
    if scenario == "blind":
        last = made.between(made.promotions[-1][0], plan.live)
        of_pattern = {name: last[patterns[last] == name] for name in set(patterns[last]) - {""}}
        found["caught"] = {
            arm: {name: [int(np.count_nonzero(decided[rows])), len(rows)] for name, rows in of_pattern.items()}
            for arm, decided in made.decisions.items()
        }
    return found | {"checks": made.checks}
