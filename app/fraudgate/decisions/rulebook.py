"""A policy's rules and segments, the lists and a bundle's guards, checked against one schema and ready to match."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fraudgate.arrays import Floats, Matrix
from fraudgate.bundles.manifest import Guard
from fraudgate.decisions.actions import CODES
from fraudgate.decisions.conditions import Conditions
from fraudgate.decisions.facts import ANOMALY, Facts, Layout, scope_of
from fraudgate.decisions.lists import ALLOW, BLOCK, Lists
from fraudgate.decisions.policy_file import FIELD_KINDS, PolicyFile, Rule
from fraudgate.decisions.ruling import Ruling, Step, Steps
from fraudgate.errors import PolicyError
from fraudgate.inputs import values
from fraudgate.inputs.expressions.compiling import Compiler, Name, Run
from fraudgate.inputs.expressions.parsing import parse
from fraudgate.inputs.expressions.tree import ExpressionError, Node
from fraudgate.inputs.payments import Hiders, Payments
from fraudgate.inputs.schema import Field, Schema


def extended(schema: Schema, file: PolicyFile) -> Schema:
    """The schema with the policy's fields and rates."""
    known = {values.folded(field.name): field for field in (*schema.sources, *schema.fields)}
    extras = []
    for name, declared in file.fields.items():
        kind, field = FIELD_KINDS[declared], known.get(values.folded(name))
        if values.folded(name) in map(
            values.folded, filter(None, [schema.id, schema.label, schema.outcome, *schema.derived])
        ):
            if field is None or field.name not in schema.kinds:
                raise PolicyError(
                    f'[fields] "{name}" is the id, the label, the outcome or a step of [derived]. Remove it.'
                )
        elif (
            field
            and {"category": "text", "entity": "text", "currency": "text", "time": "date"}.get(field.kind, field.kind)
            != kind
        ):
            raise PolicyError(f'[fields] "{name}" is {declared} here, and {field.kind} in the bundle. Remove it.')
        if field is None or field.name not in schema.recorded:
            extras.append(Field(name=field.name if field else name, kind=kind, required=False))
    currency = schema.currency
    if file.rates:
        if not (currency and currency.column and schema.amount):
            raise PolicyError("[rates] needs a bundle whose schema has an amount and a currency column.")
        try:
            currency = type(currency).model_validate(currency.model_dump() | {"rates": currency.rates | file.rates})
        except ValueError as error:
            raise PolicyError(f"[rates]: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None  # type: ignore[attr-defined]
    return schema.having(extras=tuple(extras), currency=currency) if extras or file.rates else schema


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
        self._conditions = Conditions(conditions, self._layout) if conditions else None
        self._steps, self._steps_until = self._steps_at(now)

    @property
    def uses_anomalies(self) -> bool:
        return self.scope.names[ANOMALY].key in self.reads

    def _checked(self, what: str, text: str) -> tuple[Compiler, Node]:
        try:
            tree, compiler = parse(text), Compiler(text, self.scope)
            compiler.expression(tree, "boolean")
            for node in tree.walk():
                names = [compiler.name(each) for each in node.operands if each.operation == "name"]
                if names and names[0].type == "text" and node.operation in ("=", "<>", "in"):
                    self._note_secrets(text, compiler, node, names[0])
        except ExpressionError as error:
            raise PolicyError(f"{what}: {error}") from None
        self.reads |= {compiler.name(node).key for node in tree.walk() if node.operation == "name"}
        self.lists_used.update(tree.values_of("list"))
        return compiler, tree

    def _note_secrets(self, text: str, compiler: Compiler, node: Node, name: Name) -> None:
        for constant in (each for each in node.operands if each.operation == "constant" and each.value is not None):
            if not values.is_hash(constant.value):
                if values.HASH in (stored := compiler.constant("text", constant, name)) and stored != constant.value:
                    self.secrets.setdefault(text, set()).add((constant.start, constant.end, stored))
            elif not self._hiders:
                raise compiler.error(constant, "is a hash, which only its ledger can match. Write the plain value.")

    def _list_test(self, name: Name, list_name: str) -> Run:
        if self.lists is None:
            raise ExpressionError(
                f"@{list_name} is a list, which needs the ledger. For `fraudgate score`, pass --with-ledger."
            )
        return partial(_in_list, self.lists, list_name, name.key)

    def _steps_at(self, now: float) -> tuple[Steps, float]:
        """The steps, and when the next of them expires. A rule that has expired is as if it had never been written."""
        present = [rule for rule in self._rules if not rule.has_expired(now)]
        replaced = {rule.name for rule in self.file.rules if not rule.has_expired(now)}
        steps = [Step(BLOCK, "list", CODES["decline"], "live", "a value of this payment is on the block list")]
        for rule in self._rules:
            reason = rule.reason or f'the rule "{rule.name}" matched'
            steps.append(Step(rule.name, "rule", CODES[rule.then], rule.mode if rule in present else "off", reason))
        steps.append(Step(ALLOW, "list", CODES["approve"], "live", ""))
        for guard in self._guards:
            steps.append(
                Step(guard.name, "guard", CODES["decline"], "off" if guard.name in replaced else "live", guard.reason)
            )
        return Steps(steps), min((rule.expires.timestamp() for rule in present if rule.expires), default=np.inf)

    @property
    def steps(self) -> Steps:
        if time.time() >= self._steps_until:
            self._steps, self._steps_until = self._steps_at(time.time())
        return self._steps

    @property
    def listed_fields(self) -> set[str]:
        """Those that the block list or the allow list has entries for."""
        return {field for name in (BLOCK, ALLOW) for field in self.lists.entries.get(name, ())} if self.lists else set()

    def match(
        self, payments: Payments, history: Matrix | None, probabilities: Floats, anomalies: Floats | None
    ) -> Ruling | None:
        """None if nothing matches."""
        facts, steps, rules = (
            Facts(self._layout, payments, history, probabilities, anomalies),
            self.steps,
            len(self._rules),
        )
        held = self._conditions.matches(facts) if self._conditions else None
        listed = []
        for row, name in ((0, BLOCK), (rules + 1, ALLOW)) if self.lists else ():
            assert self.lists
            fields = [field for field in self.lists.entries.get(name, ()) if facts.has_text(field)]
            found = [facts.in_list(self.lists, name, field, [field]) for field in fields]
            listed += [(row, each) for each in found if np.count_nonzero(each)]
        if not listed and (held is None or not np.count_nonzero(held)):
            return None
        matches, segments = np.zeros((len(steps.all), facts.size), np.bool_), None
        if held is not None:
            matches[1 : rules + 1], matches[rules + 2 :] = held[:rules], held[rules : rules + len(self._guards)]
            if np.count_nonzero(within := held[rules + len(self._guards) :]):
                segments = (within.argmax(axis=0) + 1) * np.logical_or.reduce(within)
        for row, found_rows in listed:
            matches[row] |= found_rows
        return steps.ruling(matches, segments)


def _in_list(lists: Lists, list_name: str, key: str, facts: Any, size: int) -> Floats:
    """A list's entries count whichever field they were added under."""
    fields = list(lists.entries.get(list_name, ()))
    found = facts.in_list(lists, list_name, key, fields) if fields else np.zeros(size)
    return np.where(facts.texts(key).missing(), np.nan, found)
