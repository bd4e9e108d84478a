"""A policy's rules and segments, the lists and a bundle's guards, checked against one schema and ready to match."""

import time
from collections.abc import Sequence
from functools import partial
from operator import or_
from typing import Any

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.bundles.manifest import Guard
from fraudgate.decisions.actions import CODES
from fraudgate.decisions.conditions import Conditions
from fraudgate.decisions.facts import ANOMALY, SHARES, Facts, Layout, scope_of
from fraudgate.decisions.lists import ALLOW, BLOCK, RANGE, Lists
from fraudgate.decisions.policy_file import PolicyFile, Rule
from fraudgate.decisions.ruling import Ruling, Step, Verdict
from fraudgate.errors import PolicyError
from fraudgate.inputs import values
from fraudgate.inputs.expressions.compiling import COMPARISONS, Compiler, Name, Run
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError, Node
from fraudgate.inputs.payments import Hiders, Payments
from fraudgate.inputs.schema import Schema

_MOST_VERDICTS_REMEMBERED = 20_000


class Rulebook:
    def __init__(
        self,
        schema: Schema,
        file: PolicyFile,
        guards: Sequence[Guard],
        hiders: Hiders,
        lists: Lists | None,
        *,
        strict: bool = False,
    ) -> None:
        """`schema` has been `extended`. Unless `strict`, a rule that is not live is left out if it cannot be used."""
        self.file, self.lists, self._hiders = file, lists, hiders
        self.scope = scope_of(schema, hiders, self._list_test)
        self._layout = Layout(schema, are_hashed=bool(hiders))
        self.left_out: list[str] = []
        self.lists_used: set[str] = set()
        self.reads: set[str] = set()
        """The names that its conditions use, as the keys of their columns."""
        self.secrets: dict[str, set[tuple[int, int, str]]] = {}
        """For each expression, where a value stands in it that the ledger keeps only as a hash, and that hash."""
        now, conditions, self._rules = time.time(), [], list[Rule]()
        for rule in file.rules:
            try:
                condition = self._checked(f'rule "{rule.name}"', rule.when)
            except PolicyError as error:
                if strict or (rule.mode == "live" and not rule.has_expired(now)):
                    raise
                self.left_out.append(str(error))
            else:
                conditions.append(condition)
                self._rules.append(rule)
        self._guards = guards
        conditions += [self._checked(f'guard "{guard.name}"', guard.when) for guard in guards]
        conditions += [self._checked(f'segment "{each.name}"', each.when) for each in file.segments]
        self._conditions = Conditions(conditions)
        self._verdicts = self._verdicts_at(now)

    @property
    def uses_anomalies(self) -> bool:
        return self.scope.names[ANOMALY].key in self.reads

    def _checked(self, what: str, text: str) -> tuple[Compiler, Node]:
        try:
            tree, compiler = parse(text), Compiler(text, self.scope)
            compiler.expression(tree, "boolean")
            for node in tree.walk():
                names = [compiler.name(each) for each in node.operands if each.operation == "name"]
                if names and node.operation in (*COMPARISONS, "in"):
                    self._check_constants(text, compiler, node, names[0])
        except ExpressionError as error:
            raise PolicyError(f"{what}: {error}") from None
        self.reads |= {compiler.name(node).key for node in tree.walk() if node.operation == "name"}
        self.lists_used.update(tree.values_of("list"))
        return compiler, tree

    def _check_constants(self, text: str, compiler: Compiler, node: Node, name: Name) -> None:
        """Refuse those that could never match, and note those that must be stored as hashes."""
        for constant in (each for each in node.operands if each.operation == "constant" and each.value is not None):
            if name.key in SHARES and compiler.constant("number", constant) > 1:
                raise compiler.error(constant, "is above 1, and this is a share from 0 to 1.")
            if name.type != "text" or node.operation not in ("=", "<>", "in"):
                continue
            if RANGE.fullmatch(str(constant.value)):
                raise compiler.error(constant, "is a range of addresses. Put it in a list, and write `in @list`.")
            if values.is_hash(constant.value) and not self._hiders:
                raise compiler.error(constant, "is a hash, which only its ledger can match. Write the plain value.")
            if values.HASH in (stored := compiler.constant("text", constant, name)) and stored != constant.value:
                self.secrets.setdefault(text, set()).add((constant.start, constant.end, stored))

    def _list_test(self, name: Name, list_name: str) -> Run:
        if self.lists is None:
            raise ExpressionError(
                f"@{list_name} is a list, which needs the ledger. For `fraudgate score`, pass --with-ledger."
            )
        return partial(_in_list, self.lists, list_name, name.key)

    def _verdicts_at(self, now: float) -> "_Verdicts":
        """A rule that has expired is as if it had never been written."""
        present = [rule for rule in self._rules if not rule.has_expired(now)]
        # A rule in shadow mode decides nothing, so the guard that it would replace goes on deciding.
        replaced = {rule.name for rule in self.file.rules if rule.mode != "shadow" and not rule.has_expired(now)}
        guards = {guard.name for guard in self._guards}
        steps = [Step(BLOCK, "list", CODES["decline"], "live", "a value of this payment is on the block list")]
        for rule in self._rules:
            reason = rule.reason or f'the rule "{rule.name}" matched'
            name = f"{rule.name}:shadow" if rule.mode == "shadow" and rule.name in guards else rule.name
            steps.append(Step(name, "rule", CODES[rule.then], rule.mode if rule in present else "off", reason))
        steps.append(Step(ALLOW, "list", CODES["approve"], "live", ""))
        for guard in self._guards:
            steps.append(
                Step(guard.name, "guard", CODES["decline"], "off" if guard.name in replaced else "live", guard.reason)
            )
        until = min((rule.expires.timestamp() for rule in present if rule.expires), default=np.inf)
        return _Verdicts(steps, len(self._rules), self._conditions, until)

    def _current(self) -> "_Verdicts":
        if time.time() >= self._verdicts.until:
            self._verdicts = self._verdicts_at(time.time())
        return self._verdicts

    @property
    def steps(self) -> list[Step]:
        return self._current().steps

    @property
    def listed_fields(self) -> set[str]:
        """Those that the block list or the allow list has entries for."""
        return {field for name in (BLOCK, ALLOW) for field in self.lists.entries.get(name, ())} if self.lists else set()

    def match(
        self, payments: Payments, history: Matrix | None, probabilities: Floats, anomalies: Floats | None
    ) -> Ruling | None:
        """None if nothing matches."""
        facts = Facts(self._layout, payments, history, probabilities, anomalies)
        masks = self._conditions.masks(facts)
        if (lists := self.lists) and lists.entries:
            for name, bit in ((BLOCK, 1 << self._conditions.width), (ALLOW, 2 << self._conditions.width)):
                for field in lists.entries.get(name, ()):
                    if facts.has_text(field) and any(found := facts.in_list(lists, name, field, field)):
                        masks = [mask | bit * is_listed for mask, is_listed in zip(masks, found, strict=True)]
        return Ruling(list(map(self._current().__getitem__, masks))) if any(masks) else None


class _Verdicts(dict[int, Verdict]):
    """By the mask of the conditions' alternatives, above which are two bits for the block list and the allow list."""

    def __init__(self, steps: list[Step], rules: int, conditions: Conditions, until: float) -> None:
        self.steps, self._rules, self._conditions = steps, rules, conditions
        self.until = until
        """When the next rule expires."""

    def __missing__(self, mask: int) -> Verdict:
        listed, held = divmod(mask, 1 << self._conditions.width)
        # The conditions are those of the rules, then of the guards, and then of the segments.
        places = {at + 1 + (at >= self._rules) for at in self._conditions.holding(held)}
        places |= {at for at, bit in ((0, 1), (self._rules + 1, 2)) if listed & bit}
        segment = min((at - len(self.steps) + 1 for at in places if at >= len(self.steps)), default=0)
        if len(self) > _MOST_VERDICTS_REMEMBERED:
            self.clear()
        self[mask] = verdict = Verdict([self.steps[at] for at in sorted(places) if at < len(self.steps)], segment)
        return verdict


def _in_list(lists: Lists, list_name: str, key: str, facts: Any, size: int) -> Floats:
    """A list's entries count whichever field they were added under."""
    found = [False] * size
    for field in lists.entries.get(list_name, ()):
        found = list(map(or_, found, facts.in_list(lists, list_name, key, field)))
    return np.array([np.nan if word is None else each for word, each in zip(facts[key], found, strict=True)], float)
