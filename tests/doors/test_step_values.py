"""The arguments and results of `step`: what is recorded, what comes back, and what is refused."""

import collections
import dataclasses
import enum
import inspect
import json
import math
import numbers
import socket
import typing
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath
from uuid import UUID

import pydantic
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st
from pydantic_core import core_schema
from support.python_steps import agent_of, thrice
from support.recorded import effects, events_of, only_run, warnings_in
from support.scale import sized

from activegraph_cli import InvalidError
from activegraph_cli.doors.step.arguments import Arguments
from activegraph_cli.doors.step.results import Results
from activegraph_cli.jsontext import dumps

T = typing.TypeVar("T")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Size(enum.Enum):
    SMALL = "s"
    PAIR = (1, 2)
    THREE = 3


@dataclasses.dataclass
class Cat:
    name: str


@dataclasses.dataclass
class Dog:
    name: str


@dataclasses.dataclass
class Tree(typing.Generic[T]):
    value: T
    below: "list[Tree[T]]"


@dataclasses.dataclass
class Taxed:
    cents: int
    notes: list[str]
    rate: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.cents *= 2
        self.notes.append("taxed")


class Doubled(pydantic.BaseModel):
    cents: typing.Annotated[int, pydantic.AfterValidator(lambda cents: 2 * cents)] = pydantic.Field(alias="Cents")
    due: date = date.min


class Scan(pydantic.BaseModel):
    image: bytes
    score: float
    cells: dict[tuple[int, int], Decimal]


class Tagged(pydantic.BaseModel):
    tags: set[int]
    at: datetime
    score: float


@dataclasses.dataclass
class Job:
    done: Callable[[], None]


class Link(pydantic.BaseModel, arbitrary_types_allowed=True):
    wire: socket.socket


class Letter(pydantic.BaseModel, extra="allow"):
    tags: set[str]
    password: str = ""

    @pydantic.field_serializer("password")
    def hidden(self, _):
        return ""


class Payment(pydantic.BaseModel):
    id: int
    amount: Decimal


class Login(pydantic.BaseModel):
    token: pydantic.SecretStr | None = None


class OpenLogin(Login):
    @pydantic.field_serializer("token", when_used="json")
    def shown(self, token):
        return token.get_secret_value()


class DatedLogin(Login):
    on: date

    @pydantic.field_serializer("on")
    def year(self, on):
        return on.year


class Named(typing.Protocol):
    name: str


def results_of(annotation, warn=pytest.fail):
    def function() -> annotation: ...

    return Results("f", function, warn)


def round_trip(annotation, value, warn=pytest.fail):
    """What the first run returns, which is what another process is served."""
    fields, returned = results_of(annotation, warn).recorded(value)
    assert shape(results_of(annotation).served(json.loads(dumps(fields)))) == shape(returned)
    return returned


def shape(value):
    """Equal only for values that are equal and have the same types throughout."""
    if dataclasses.is_dataclass(value):
        return type(value), shape(vars(value))
    if isinstance(value, pydantic.BaseModel):
        return type(value), shape(dict(value))
    if isinstance(value, dict):
        return type(value), [(shape(key), shape(member)) for key, member in value.items()]
    if isinstance(value, (set, frozenset)):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, (list, tuple)):
        return type(value), [shape(item) for item in value]
    return type(value), value.isoformat() if isinstance(value, datetime) else repr(value)


ZONES = st.none() | st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
KEYS = [
    (str, st.text()),
    (int, st.integers() | st.integers(2**64, 2**200)),
    (bool, st.booleans()),
    (bytes, st.binary()),
    (date, st.dates()),
    (datetime, st.datetimes(timezones=ZONES).map(lambda moment: moment.replace(fold=0))),
    (timedelta, st.timedeltas()),
    (Decimal, st.decimals(allow_nan=False)),
    (UUID, st.uuids()),
    (Path, st.text().map(Path)),
    (Size, st.sampled_from(Size)),
    (tuple[int, date], st.tuples(st.integers(), st.dates())),
]
LEAVES = [*KEYS, (float, st.floats()), (Cat, st.builds(Cat, st.text())), (Dog, st.builds(Dog, st.text()))]


def holders_of(one, other, key):
    """Annotations that hold the given ones, each with the strategy for its values."""
    (a, of_a), (b, of_b), (k, of_k) = one, other, key
    record = dataclasses.make_dataclass("Record", [("a", a), ("b", b)])
    row = typing.NamedTuple("Row", [("a", a), ("b", b)])  # noqa: UP014
    return st.sampled_from(
        [
            (list[a], st.lists(of_a, max_size=3)),
            (tuple[a, ...], st.lists(of_a, max_size=3).map(tuple)),
            (tuple[a, b], st.tuples(of_a, of_b)),
            (set[k], st.sets(of_k, max_size=3)),
            (frozenset[k], st.frozensets(of_k, max_size=3)),
            (dict[k, a], st.dictionaries(of_k, of_a, max_size=3)),
            (a | None, of_a | st.none()),
            (record, st.builds(record, of_a, of_b)),
            (row, st.builds(row, of_a, of_b)),
            (typing.TypedDict("Entry", {"a": a, "b": b}), st.fixed_dictionaries({"a": of_a, "b": of_b})),
            (Tree[a], st.builds(Tree, of_a, st.lists(st.builds(Tree, of_a, st.just([])), max_size=2))),
        ]
    )


@st.composite
def annotations(draw, depth=3):
    if not draw(st.integers(0, depth)):
        return draw(st.sampled_from(LEAVES))
    inner = annotations(depth - 1)
    return draw(holders_of(draw(inner), draw(inner), draw(st.sampled_from(KEYS))))


@seed(1)
@settings(max_examples=sized(100, 1000))
@given(annotations().flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1])))
@example((str | Path | Decimal, Decimal(1)))
@example((Path | str, "1"))
@example((Cat | Dog, Dog("a")))
@example((tuple[typing.AnyStr], ("a",)))
@example((typing.Literal[Size.SMALL], Size.SMALL))
@example((bytearray, bytearray(b"\xff")))
@example((PurePosixPath, PurePosixPath("a")))
@example((tuple[numbers.Number, numbers.Real, typing.SupportsFloat, typing.Sized, Named], (1, 0.5, 2, [], None)))
@example((Sequence[date], [date.min]))
@example((collections.Counter[Size], collections.Counter([Size.SMALL])))
@example((dict[str, float], {"a": math.nan, "b": -math.inf}))
def test_a_result_comes_back_equal_and_of_the_same_types(case):
    annotation, value = case
    assert shape(round_trip(annotation, value)) == shape(value)


@pytest.mark.parametrize(
    "value",
    [
        Taxed(1, []),
        Doubled(Cents=1),
        Doubled.model_construct(cents="5"),
        Scan(image=b"\xff\0", score=1, cells={}),
        Letter(tags={"a", "b"}, to="ann"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_class_does_not_change_its_recorded_fields(value):
    assert round_trip(list[type(value)], [value]) == [value]


def test_a_model_may_choose_to_write_its_secret():
    assert round_trip(OpenLogin, OpenLogin(token="a")).token.get_secret_value() == "a"


@pytest.mark.parametrize("amount", [12.5, "12.5", Decimal("12.5")])
def test_a_dict_is_validated_as_the_annotated_model(amount):
    assert repr(round_trip(Payment | None, {"id": "7", "amount": amount})) == "Payment(id=7, amount=Decimal('12.5'))"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, "5"),
        (float, "NaN"),
        (date, 0),
        (float, 5),
        (Cat | Dog, Dog(5)),
        (list[Cat], [Cat("a"), None]),
        (typing.TypedDict("Entry", {"on": date}), {"on": date.min, "more": 1}),
    ],
    ids=repr,
)
def test_a_value_that_does_not_fit_is_not_coerced(annotation, value):
    assert shape(round_trip(annotation, value)) == shape(value)


@pytest.mark.parametrize(
    ("annotation", "response", "value"),
    [
        (Cat | Dog, {"result": {"name": "a"}, "class": "Dog"}, Dog("a")),
        (Cat | Dog, {"result": {"name": "a"}, "class": "os.system"}, Cat("a")),
        (list[Cat | dict], {"result": [{"name": "a"}, {"age": 1}]}, [Cat("a"), {"age": 1}]),
        (Path | str, {"result": "a"}, "a"),
        (Tree[Decimal], {"result": {"value": 0.1, "below": []}}, Tree(Decimal("0.1"), [])),
        (list[Payment], {"result": [{"id": "7", "amount": 5}]}, [Payment(id=7, amount=5)]),
        (set[int] | list[int], {"result": [1]}, [1]),
        (tuple[datetime, UUID], {"result": ["2030-01-01T12:00:00Z", "0" * 32]}, (NOON, UUID(int=0))),
    ],
    ids=repr,
)
def test_a_response_chooses_only_among_the_annotated_types(annotation, response, value):
    assert shape(results_of(annotation).served(response)) == shape(value)


def test_a_union_that_json_does_not_tell_apart_is_warned_of():
    warnings = []
    assert round_trip(list[Cat | Dog], [Dog("a")], warnings.append) == [Cat("a")]
    assert ["comes back from the log as [Cat(name='a')]" in warning for warning in warnings] == [True]


def test_the_sdks_models_come_back_whatever_the_server_sent():
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion

    choice = {"finish_reason": "unheard of", "message": {"role": "assistant", "content": "hi"}}
    chat = ChatCompletion.construct(id="1", choices=[choice], vendor={"a": 1})
    assert round_trip(ChatCompletion | None, chat).choices[0].message.content == "hi"
    message = Message.construct(id="1", content=[{"type": "tool_use", "name": "pay", "input": {"cents": 10**30}}])
    assert round_trip(list[Message], [message]) == [message]


@pytest.mark.parametrize(
    ("annotation", "named"),
    [
        (socket.socket, "socket"),
        (list[json.JSONDecoder] | None, "JSONDecoder"),
        (str | socket.socket, "socket"),
        (Callable[[], int], "Callable"),
        (Iterator[int], "Iterator"),
        (typing.Awaitable[int], "Awaitable"),
        (typing.TextIO, "TextIO"),
        (type[Cat], "type"),
        (range, "range"),
        (pydantic.SecretStr, "SecretStr"),
        (Login, r"SecretStr \(in Login.token\)"),
        (DatedLogin, r"SecretStr \(in DatedLogin.token\)"),
        (Tree[Login | None], r"SecretStr \(in Login.token\)"),
        (typing.NewType("Wire", socket.socket), "socket"),
        (typing.AsyncIterator[int], "AsyncIterator"),
        (typing.ContextManager[int], "AbstractContextManager"),
        (Tree[socket.socket], "socket"),
        (dict[str, Job], r"Callable \(in Job.done\)"),
        (Link, r"socket \(in Link.wire\)"),
    ],
    ids=repr,
)
def test_an_annotation_that_cannot_be_recorded_is_named(annotation, named):
    with pytest.raises(InvalidError, match=f"^f was not run: its result is annotated with {named}, which"):
        results_of(annotation)


class Open(pydantic.BaseModel, extra="allow"):
    held: typing.Any = None


HUSH = pydantic.SecretStr("hush")


@pytest.mark.parametrize(
    "result",
    [
        Open(held=HUSH),
        Open(more=HUSH),
        Open(copy=HUSH),
        Open(held={"a": [Open(held=pydantic.SecretBytes(b"hush"))]}),
        pydantic.RootModel[typing.Any](HUSH),
        [Login(token=HUSH)],
    ],
    ids=["any", "extra", "named-as-a-method", "deep", "root", "in-a-list"],
)
def test_a_result_is_refused_if_its_secret_would_come_back_as_asterisks(result):
    fields, returned = results_of(typing.Any).recorded(result)
    assert ("holds a Secret" in fields["error"], "hush" in fields["error"], returned) == (True, False, None)


def test_asterisks_that_hide_nothing_and_a_secret_that_its_model_shows_are_recorded():
    for result in (Open(held="**********"), OpenLogin(token=HUSH), OpenLogin(token="")):
        assert round_trip(type(result), result) == result


class Ticket:
    """A class of a library, which tells pydantic how to write it."""

    def __init__(self, text):
        self.text = str(text)

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __repr__(self):
        return self.text

    __hash__ = None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        written = core_schema.plain_serializer_function_ser_schema(lambda ticket: ticket.text)
        return core_schema.no_info_plain_validator_function(cls, serialization=written)


def test_a_type_whose_serializer_has_no_annotation_is_recorded():
    span = typing.Annotated[
        range, pydantic.PlainValidator(lambda ends: range(*ends)), pydantic.PlainSerializer(lambda r: [r.start, r.stop])
    ]
    held = pydantic.create_model("Held", ticket=Ticket, span=span)
    assert round_trip(held, result := held(ticket="T-1", span=[1, 3])) == result


def test_a_string_stays_one_where_a_union_allows_it():
    result = {"ref": ["2030-01-01"]}
    assert round_trip(dict[str, list[date | str]], result) == result


def test_a_models_infinities_come_back():
    best = pydantic.create_model("Best", cost=float, gains=list[float | None])
    assert round_trip(best, result := best(cost=math.inf, gains=[None, -math.inf])) == result


def test_losing_a_private_attribute_is_warned_of():
    class Page(pydantic.BaseModel):
        tenant: str = "finance"
        _next: str | None = None

    def fetch() -> Page: ...

    warnings, page = [], Page()
    page._next = "two"
    assert Results("fetch", fetch, warnings.append).recorded(page)[1]._next is None
    assert "comes back from the log as" in warnings[0]


def test_a_set_is_sorted_wherever_its_model_puts_it():
    class Mail(pydantic.BaseModel):
        to: set[str]

        @pydantic.model_serializer(mode="wrap")
        def enveloped(self, inner):
            return {"data": inner(self)}

    assert json.loads(arguments_of(lambda a: 0, Mail(to=set("hgfedcba"))))["a"] == {"data": {"to": list("abcdefgh")}}


def test_a_field_may_also_allow_what_cannot_be_recorded():
    """As that of LangGraph's `Command` does."""
    route = dataclasses.make_dataclass("Route", [("to", socket.socket | date)])
    assert round_trip(route, route(date.min)) == route(date.min)


def arguments_of(function, *args, **kwargs):
    return dumps(Arguments("f", inspect.signature(function), ()).of_call(args, kwargs))


def test_the_json_of_arguments_is_fixed_since_it_identifies_a_recorded_step():
    pair = (1e22, Cat("é"))

    def function(a, /, b, *rest, c=pair, folder=Path(), size=Size.SMALL, limit=math.inf, **more): ...

    tagged = Tagged(tags={8, 1}, at=NOON, score=math.nan)
    assert arguments_of(function, tagged, z=1, b=10**20) == (
        '{"a":{"tags":[8,1],"at":"2030-01-01T12:00:00Z","score":null},"b":100000000000000000000,"rest":[],'
        '"c":[1e+22,{"name":"é"}],"more":{"z":1}}'
    )
    values = [NOON, Decimal("5.10"), Path("a"), Size.PAIR, {"b", "a"}, b"a\xff", {1: timedelta(1)}]
    assert arguments_of(lambda a, b=2, *, c: 0, c=values, a=1) == (
        '{"a":1,"b":2,"c":["2030-01-01T12:00:00Z","5.10","a",[1,2],["a","b"],"a\\udcff",{"1":"P1D"}]}'
    )


def test_a_model_is_what_it_dumps_with_its_sets_sorted():
    class Bag(pydantic.BaseModel, extra="allow"):
        letters: dict[int, list[Letter]]
        groups: pydantic.RootModel[set[frozenset[str]]]

    letter = Letter(tags=set("dcbae"), password="hunter2", to="ann")
    bag = Bag(letters={1: [letter]}, groups={frozenset("zyx"), frozenset("cba")}, more={"q", "p", "r"})
    assert json.loads(arguments_of(lambda a: 0, bag))["a"] == {
        "letters": {"1": [{"tags": list("abcde"), "password": "", "to": "ann"}]},
        "groups": [list("abc"), list("xyz")],
        "more": list("pqr"),
    }


@pytest.mark.parametrize("item", [lambda n: UUID(int=n), Decimal, lambda n: (n, 1)], ids=["UUID", "Decimal", "tuple"])
def test_a_models_set_whose_order_is_the_same_in_every_process_keeps_it(item):
    model = pydantic.RootModel[set](set(map(item, range(3, 90, 7))))
    assert arguments_of(lambda a: 0, model) == f'{{"a":{model.model_dump_json()}}}'


@pytest.mark.parametrize(("args", "names"), [((), ""), ((1, 2, 3), ""), ((1,), "a"), ((1,), "z"), ((), "b")])
def test_a_call_that_does_not_fit_the_signature_is_a_type_error(args, names):
    with pytest.raises(TypeError):
        arguments_of(lambda a, b=2, *, c=3: 0, *args, **dict.fromkeys(names))


@pytest.mark.parametrize("value", [math.nan, {1: 1, "1": 2}, pydantic.SecretStr("a"), iter([1]), Cat])
def test_an_argument_whose_json_would_not_tell_it_apart_is_refused(value):
    with pytest.raises(InvalidError, match=r"^the arguments of f: a\[0\] .*ignore=\['a'\]"):
        arguments_of(lambda a: 0, [value])


def test_a_resume_and_a_check_are_served_the_same_values(ag):
    made = thrice(
        ag,
        """
        import datetime, decimal, pathlib, pydantic
        if typing.TYPE_CHECKING:
            from nowhere import Unknown

        class Line(typing.TypedDict):
            price: decimal.Decimal
            note: Unknown

        class Filter(pydantic.BaseModel):
            tags: set[str]

        @dataclasses.dataclass
        class Receipt:
            at: datetime.datetime
            lines: dict[int, Line]
            scan: bytes
            files: list[pathlib.Path]

        def main():
            lines = {1: Line(price=decimal.Decimal("5.10"), note="a")}
            receipt = Receipt(datetime.datetime(2030, 1, 1), lines, bytes(range(256)) * 99, [pathlib.Path("a")])

            @step
            async def pay(tags, within) -> Receipt | None:
                effect("paid")
                return receipt

            @step
            def unannotated(on):
                effect("read")
                return {"on": on}

            tags = set("abcdefghijklmnop")  # whose order differs from process to process
            assert asyncio.run(pay(tags, Filter(tags=tags))) == receipt
            print(unannotated(datetime.date(2030, 1, 1)))

        main()
        """,
        "from __future__ import annotations",
    )
    assert (made.out, effects(ag)) == ("{'on': '2030-01-01'}\n", ["paid", "read"])
    (warning,) = [each for each in warnings_in(made) if "annotate its result" in each]
    assert warning.startswith("unannotated returned")


def test_an_answer_that_a_person_gives_is_validated(ag):
    agent = agent_of(
        ag,
        """
        import decimal, pydantic

        class Payment(pydantic.BaseModel):
            id: int
            amount: decimal.Decimal

        @step
        def pay() -> Payment:
            return Payment(id=1, amount=1)

        print(pay())
        """,
    )
    ag("exec", "--", *agent)
    fork = ag("fork", only_run(ag), "--answer", f'{ag("calls").json["seq"]}={{"id":"7","amount":12.5}}')
    assert ag.shell(fork.json["resume"]).out == "id=7 amount=Decimal('12.5')\n"


def test_a_refused_annotation_runs_nothing_and_writes_nothing(ag):
    agent = agent_of(
        ag,
        """
        @step
        def lines() -> "typing.Iterator[str]":
            effect("ran")

        try:
            lines()
        except InvalidError as error:
            print(error)
        """,
    )
    assert ag("exec", "--", *agent).out.startswith("lines was not run: its result is annotated with Iterator")
    assert (effects(ag), events_of(ag, "tool.requested")) == ([], [])


def test_a_secret_in_bytes_is_redacted(ag):
    agent = agent_of(ag, "step(lambda: b'\\xff' + os.environb[b'SHOP_TOKEN'])()")
    ag("exec", "--", *agent, env={"SHOP_TOKEN": "a long and secret value", "AG_REDACT": "SHOP_TOKEN"})
    assert "[REDACTED:SHOP_TOKEN]" in ag("export", "--run", only_run(ag)).out


def test_plain_values_do_not_load_pydantic(ag):
    agent = agent_of(
        ag,
        """
        for annotation, value in [
            (dict[str, int], {"a": 1}), (str, "a"), (list[dict], [{}]), (None, None), ("float | None", 0.5),
            (typing.Any, [1]),
        ]:
            @step
            def annotated(given, log=print) -> annotation:
                return given
            assert annotated(value) == value
        step(lambda: 1)()
        print([name for name in sys.modules if "pydantic" in name])
        sys.exit(1)
        """,
    )
    for _ in ("made", "served"):
        assert ag("exec", "--key", "k", "--", *agent, status=1).out == "[]\n"
