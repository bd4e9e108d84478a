"""From a schema file and a data file, the fields of a bundle's schema."""

from collections.abc import Collection

from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.records import EXPORT_COLUMNS, LABEL_SOURCE, OUTCOME, Records
from fraudgate.inputs.files.table import Table
from fraudgate.inputs.schema import DEFAULT_ID, PAYMENT_TIME, Field, Kind, Schema, SchemaFile
from fraudgate.inputs.values import folded
from fraudgate_training.data import derived
from fraudgate_training.data.exposure import refuse_exposure
from fraudgate_training.data.labelling import WITHOUT_LABELS, refuse_absent_label
from fraudgate_training.data.profiles import Profile, profiles

_ULB_COLUMNS = ("Time", "V1", "V28")


def default_schema(table: Table, label: str | None, *, needs_label: bool = True) -> SchemaFile:
    """For a file shaped like ULB's, which needs no schema file."""
    spelling = {folded(name): name for name in table.columns}
    if needs_label and label is None and "class" not in spelling:
        raise DataError(
            f'{table.path} has no "Class" column. Name its label with --label, or write a schema file: '
            f"`fraudgate schema {table.path}` proposes one. {WITHOUT_LABELS}"
        )
    label = label or "Class"
    return SchemaFile(
        label=spelling.get(folded(label), label),
        amount=spelling.get("amount"),
        ignore=(spelling["time"],) if "time" in spelling else (),
    )


def resolve(table: Table, file: SchemaFile, *, needs_label: bool = True) -> Schema:
    """The schema with its fields, all optional until the data has been read."""
    kinds = _kinds_by_key(file)
    later = [file.label, *filter(None, [file.label_time, file.outcome])]
    unused = [*later, file.id, *file.ignore, *((*EXPORT_COLUMNS, OUTCOME) if LABEL_SOURCE in table else ())]
    if all(name in table for name in _ULB_COLUMNS):
        unused.append("Time")  # Seconds since that file's first row, which no live caller can know.
    keyed = [*file.optional, *file.trusted, *unused, *kinds]
    paths = table.paths_among([*derived.names_read(file), *file.optional, *unused, *kinds])
    spelling = {folded(name): name for name in [*table.columns, *paths, *file.derived, *keyed]}
    file = file.model_copy(update={"derived": {spelling[folded(name)]: text for name, text in file.derived.items()}})
    if file.label not in table and folded(file.label) not in map(folded, file.derived):
        refuse_absent_label(table, file, needs_label=needs_label)
    expected = [
        *(later if needs_label else filter(None, [file.outcome])),
        *kinds,
        *file.optional,
        *file.trusted,
        *{file.id} - {DEFAULT_ID},
    ]
    reads = derived.dependencies(table, file, spelling)
    read = [
        *dict.fromkeys(each for name, names in reads.items() for each in names if each == name or each not in reads)
    ]
    read = [name for name in read if name != PAYMENT_TIME or name in table]
    table.require([name for name in expected if spelling[folded(name)] not in (*reads, *read)])

    columns = [name for name in (spelling[folded(name)] for name in [*table.columns, *paths]) if name not in reads]
    # A list is used through the paths into it, and a folder's name says how the file was saved.
    containers = [*filter(None, map(table.list_of, paths)), *unasked_partitions(table, file)]
    left_out = set(map(folded, [*unused, *containers]))
    unnamed = [name for name in columns if name not in kinds and folded(name) not in left_out]
    categories = [name for name in columns if kinds.get(name) == "category"]
    found = profiles(table, [*dict.fromkeys([*unnamed, *categories, *(name for name in read if name in table)])])
    sources = [name for name in read if name in reads or name not in kinds]
    source_kinds = derived.source_kinds(file, sources, found)
    # A column that only serves an expression is no input: text, a time, or what the label is derived from.
    behind_later = {each for name in later for each in _behind(name, reads)} - {*file.trusted}
    unnamed = [name for name in unnamed if source_kinds.get(name) not in ("text", "date") and name not in behind_later]
    if LABEL_SOURCE in table:  # An export also has the fields of policies, which no schema has to mention.
        unnamed = [name for name in unnamed if found[name].looks != "text" and len(found[name].sample)]
    _refuse_unusable(table, file, [found[name] for name in unnamed], [found[name] for name in categories])
    for name in unnamed:
        kinds[name] = source_kinds.get(name) or ("boolean" if found[name].looks == "boolean" else "number")
    fields = [
        Field(
            name=name,
            kind=kinds[name],
            required=kinds[name] in ("time", "currency"),
            digits=_digits(found[name]) if name in categories else None,
        )
        for name in columns
        if name in kinds
    ]
    only_read = [Field(name=name, kind=source_kinds[name], required=False) for name in sources if name not in unnamed]
    schema = Schema(
        **file.model_dump(), fields=tuple(fields), spelling=values.SPELLING, sources=tuple(only_read), reads=reads
    )
    if reads:
        schema = derived.with_derived_fields(schema, kinds, unused)
        _refuse_hindsight(schema, {*later, *behind_later} - kinds.keys())
        refuse_exposure(schema, [name for name in read if name in found and _may_be_cards(found[name], schema)])
    if not file.entities and not schema.names("number", "boolean", "category"):
        raise DataError(f"{table.path} has no column to learn from. Give it inputs besides the label.")
    return schema


def unasked_partitions(table: Table, file: SchemaFile) -> list[str]:
    """The columns from folders' names that the schema gives no role."""
    roles = [file.label, file.id, file.label_time, file.outcome, *file.ignore, *file.trusted, *_kinds_by_key(file)]
    named = set(map(folded, filter(None, roles)))
    return [name for name in table.partitions if folded(name) not in named]


def _kinds_by_key(file: SchemaFile) -> dict[str, Kind]:
    kinds: dict[str, Kind] = dict.fromkeys(file.entity_columns, "entity")
    kinds |= {name: "category" for name in file.categorical if name not in kinds or name in file.entity_categories}
    kinds |= dict.fromkeys(file.time, "time")
    if file.amount:
        kinds[file.amount] = "number"
    if file.currency and file.currency.column:
        kinds[file.currency.column] = "currency"
    return kinds


def _may_be_cards(profile: Profile, schema: Schema) -> bool:
    """Tokens and test numbers need not pass the Luhn check."""
    kind = next(field.kind for field in (*schema.sources, *schema.fields) if field.name == profile.name)
    is_long_text = profile.long_digits and kind in ("text", "entity") and profile.name not in schema.trusted
    return is_long_text or (profile.holds_card_numbers and kind not in ("date", "time"))


def _behind(name: str, reads: dict[str, tuple[str, ...]]) -> set[str]:
    found = {name}
    for each in reversed(reads):
        found.update(reads[each] if each in found else ())
    return found


def _digits(profile: Profile) -> int:
    """The length that most of a category's codes have, so that 742 in a request is the "0742" of the file."""
    lengths = profile.sample.str.extract(r"^(\d+)(?:\.0+)?$").drop_nulls().unique().str.len_chars()
    usual = lengths.mode().max()
    return usual if isinstance(usual, int) and (lengths == usual).sum() >= 0.8 * len(lengths) else 1


def _refuse_hindsight(schema: Schema, known_later: set[str]) -> None:
    for name in schema.reads.keys() & schema.kinds.keys():
        for column in sorted(_behind(name, schema.reads) & known_later - {PAYMENT_TIME}):
            raise DataError(
                f'The schema\'s [derived] {name} reads "{column}", which is part of the label or the outcome, and so '
                "is not known when a payment is scored. If it is known by then, list it under `trusted`."
            )


def _refuse_unusable(table: Table, file: SchemaFile, unnamed: list[Profile], categories: list[Profile]) -> None:
    for profile in [*unnamed, *categories]:
        if profile.holds_event_types and folded(profile.name) not in map(folded, file.trusted):
            raise DataError(
                f'{table.path}: "{profile.name}" holds event types, which are not known when a payment is scored. In '
                "a schema file, make it the `outcome` or `ignore` it. If it is about an earlier payment, list it "
                "under both `categorical` and `trusted`."
            )
    _refuse_unnamed(table, unnamed, file)
    for profile in categories:
        if profile.holds_card_numbers:
            raise DataError(
                f'{table.path}: "{profile.name}" looks like card numbers, and a category\'s values are kept in the '
                "bundle. Move it from `categorical` to [entities], where it is hashed, or to `ignore`."
            )


def _refuse_unnamed(table: Table, unnamed: list[Profile], file: SchemaFile) -> None:
    cards = [profile.name for profile in unnamed if profile.long_digits and profile.name not in file.trusted]
    texts = [profile.name for profile in unnamed if profile.looks == "text" and profile.name not in cards]
    findings = []
    if texts:
        findings.append(f"These columns hold text or codes, which are used only when named: {_listed(texts)}.")
    if cards:
        findings.append(f"These look like card numbers or other long ids: {_listed(cards)}.")
    if findings:
        raise DataError(
            f"{table.path}: {' '.join(findings)} In a schema file, put each under `categorical`, [entities], "
            f"`time`, `id` or `ignore`. `fraudgate schema {table.path}` proposes one."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def presumed_filled(table: Table, schema: Schema, records: Records) -> list[str]:
    """The sources that an export lacks, and that a field with no missing value was derived from.

    Were they optional, a request without one would silently get another value, and so another entity's history.
    """
    filled = [name for name in schema.reads if name in schema.kinds and name in records.always_filled]
    needed = derived.needed_by(schema, filled) - set(map(folded, schema.optional))
    return [field.name for field in schema.sources if field.name not in table and folded(field.name) in needed]


def as_found(schema: Schema, records: Records, presumed: Collection[str]) -> Schema:
    """A field is required if training never saw it missing, and an amount may be negative only if one was."""
    amounts, optional = records.payments.amounts, set(map(folded, schema.optional))
    filled = {*records.always_filled, *presumed}

    def found(field: Field, *, is_given: bool) -> Field:
        if field.kind in ("time", "currency"):
            return field
        required = is_given and field.name in filled and folded(field.name) not in optional
        signed = field.name != schema.amount or not is_given or bool((amounts < 0).any())
        return field.model_copy(update={"required": required, "signed": signed})

    fields = tuple(found(field, is_given=field.name not in schema.derived) for field in schema.fields)
    sources = tuple(found(field, is_given=True) for field in schema.sources)
    return schema.having(fields=fields, sources=sources)
