"""`step`, in scripts under the real `exec` and `check`."""

import inspect
import subprocess
import sys

import pytest
from support.python_steps import agent_of, thrice
from support.recorded import edit, effects, events_of, exported, only_run, script, warnings_in

from activegraph_cli import InvalidError, step, step_id

POLICIES = """
pack = {name = "rules", version = "1.0.0"}
policies = [
  {actions = ["call"], kind = "wipe", require = "deny"},
  {actions = ["call"], kind = "send", require = "approval"},
]
"""


def test_outside_exec_it_is_the_plain_function():
    def original(a: set, /, b: int = 2) -> set:
        """What frameworks read."""
        return a | {step_id()}

    async def awaited():
        pass

    for wrapped in (step(original), step(name="n", key="k", once=True)(original)):
        assert wrapped({1}) == {1, None}
        assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(original), original.__doc__)
    assert inspect.iscoroutinefunction(step(awaited))
    with pytest.raises(InvalidError, match="generator"):
        step(lambda: (yield))


def test_a_plain_call_does_not_load_the_log():
    code = "import sys; from activegraph_cli import step; step(len)('a'); print(*sys.modules)"
    assert "activegraph_cli.log" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_results_come_back_as_the_annotated_type(ag):
    made = thrice(
        ag,
        """
        import datetime, pydantic

        class Colour(enum.StrEnum):
            RED = "red"

        class Card(pydantic.BaseModel):
            last_four: str = pydantic.Field(alias="lastFour")
            since: datetime.date

        @dataclasses.dataclass(frozen=True, slots=True)
        class Order:
            cents: int
            card: Card | None
            colour: Colour
            parts: "list[Order]" = dataclasses.field(default_factory=list)

        @dataclasses.dataclass
        class Cat: name: str
        @dataclasses.dataclass
        class Dog: name: str

        class Point(typing.NamedTuple):
            x: int
            pets: tuple[Cat, ...]

        def returning(annotation, value):
            @step
            def function(given) -> annotation:
                effect("ran")
                return given
            assert repr(function(value)) == repr(value), function(value)

        order = Order(10**30, Card(lastFour="1234", since="2020-02-02"), Colour.RED, [Order(1, None, Colour.RED)])
        returning(Order, order)
        returning(dict[str, list[Order | None]], {"a": [order, None]})
        returning(Cat | Dog, Dog("Rex"))
        returning(typing.Annotated[Point, "x"], Point(1, (Cat("Tom"),)))
        returning(tuple[int, Card], (1, order.card))
        returning(int, "not as annotated")
        returning(dict, {"$list": "a", "$$chunks": ["b"], "half": "\\ud83d", "long": ["é" * 9000] * 99, "n": 0.1})
        """,
    )
    assert (len(effects(ag)), made.err.count("annotate")) == (7, 0)


def test_a_result_that_would_come_back_otherwise_does_so_at_once_and_warns(ag):
    made = thrice(ag, "print(step(lambda: (1, 2))())")
    assert made.out == "[1, 2]\n"
    assert "annotate its result" in warnings_in(made)[0]


def test_what_json_cannot_hold_is_refused_with_its_path(ag):
    made = thrice(
        ag,
        """
        @step
        def send(letter, log=print):
            effect("sent")
            return {"to": [1, sys]}

        for letter in ({"lines": ["a", sys.stdin]}, "fine"):
            try:
                send(letter)
            except InvalidError as error:
                print(error)
        step(ignore=["file"])(lambda file: 1)(sys.stdout)
        """,
    )
    assert "letter.lines[1] is a TextIOWrapper" in made.out
    assert "send has run, and is not recorded: result.to[1] is a module" in made.out
    assert effects(ag) == ["sent"]


def test_a_served_exception_has_its_class_and_nothing_is_imported_for_it(ag):
    script(ag, "class Foreign(LookupError): pass", "elsewhere.py")
    made = thrice(
        ag,
        """
        class Declined(Exception):
            def __init__(self, code, *, card):
                effect("built")
                super().__init__(f"declined: {code}")
                self.code, self.card = code, card

        @step
        def fail(how):
            if how == "own":
                raise Declined(51, card=object())
            if how == "file":
                open("missing")
            if how == "key":
                {}[(1, 2)]
            import elsewhere
            raise elsewhere.Foreign("far away")

        for how, kind in ("own", Declined), ("file", FileNotFoundError), ("key", KeyError), ("far", LookupError):
            try:
                fail(how)
            except kind as error:
                print(type(error).__name__, error, getattr(error, "code", getattr(error, "errno", "")))
                assert how in ("far", "key") or type(error) is kind
        step(lambda: 1)()
        assert ("elsewhere" in sys.modules) == ("DIE" in os.environ)
        """,
    )
    assert made.out.startswith("Declined declined: 51 51\nFileNotFoundError [Errno 2] No such file or directory: 'mis")


def test_a_failure_that_ended_the_script_runs_again_with_the_same_id(ag):
    ag.scripts_may_raise = True
    agent = agent_of(ag, 'step(lambda: effect(step_id()) or open("needed").read())()')
    ag("exec", "--key", "k", "--", *agent, status=1)
    (ag.cwd / "needed").touch()
    ag("exec", "--key", "k", "--", *agent)
    first, second = effects(ag)
    assert first == second != "None"


def test_a_failure_that_a_model_was_shown_is_served_even_after_the_script_failed(ag, model):
    agent = agent_of(
        ag,
        """
        import openai
        chat = openai.OpenAI().chat.completions
        ask = lambda text: chat.create(model="m", messages=[{"role": "user", "content": text}])
        ask("begin")
        try:
            step(lambda: effect("tried") or 1 / 0)()
        except ZeroDivisionError:
            ask("the tool failed")
        exit(1)
        """,
    )
    for more in ([], [], ["--retry-failed"]):
        ag("exec", "--gateway", "--key", "k", *more, "--", *agent, status=1)
        assert (len(effects(ag)), len(model.requests)) == (1 + len(more), 2)


def test_threads_tasks_and_processes(ag):
    thrice(
        ag,
        """
        import concurrent.futures, multiprocessing, random, time

        @step
        def draw(n):
            effect(n)
            time.sleep(random.random() / 200)
            return os.urandom(4).hex()

        @step
        async def slow(n):
            effect(n)
            await asyncio.sleep(random.random() / 50)
            return os.urandom(4).hex()

        async def main():
            print(await asyncio.gather(*(slow(n % 5) for n in range(300))))

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            print(list(pool.map(draw, range(40))))
        asyncio.run(main())
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(pool.map(draw, range(100, 112)))
        """,
    )
    assert len(effects(ag)) == 352


def test_a_step_that_timed_out_does_so_again(ag):
    made = thrice(
        ag,
        """
        @step
        async def hang():
            await asyncio.sleep(600)

        async def main():
            try:
                await asyncio.wait_for(hang(), 0.5)
            except TimeoutError:
                print(step(lambda: "gave up")())

        asyncio.run(main())
        """,
    )
    assert made.out == "gave up\n"


def test_what_a_step_does_within_is_served_with_it(ag):
    thrice(
        ag,
        """
        class Clerk:
            @step
            def inner(self, n):
                effect("inner")
                return n

            @step
            def outer(self):
                Store().emit(os.environ["AG_RUN"], "x.inside", {})
                return self.inner(1) + self.inner(n=1)

        print(Clerk().outer(), Clerk().inner(1))
        """,
    )
    assert (len(effects(ag)), len(events_of(ag, "x.inside"))) == (3, 1)


def test_a_key_takes_the_place_of_the_arguments(ag):
    thrice(
        ag,
        """
        pay = lambda order, nonce: effect(order) or order
        print(step(key=lambda order, nonce: f"pay-{order}")(pay)("A1", os.urandom(4).hex()))
        print(step(key="fixed")(pay)("B2", os.urandom(4).hex()))
        """,
    )


def test_a_changed_argument_is_named(ag):
    ag.scripts_may_raise = True
    thrice(ag, 'step(lambda text: 1)("word " * 200 + "thirty days")')
    edit(ag, "thirty", "sixty")
    message = ag("check", "run.jsonl", "--", sys.executable, "agent.py", status=7).message
    assert "$.args.text" in message
    assert "[-thirty-]{+sixty+}" in message


def test_once_stops_the_script_until_it_is_settled(ag):
    agent = agent_of(
        ag,
        """
        @step(once=True)
        def pay() -> dict:
            effect("paid")
            os.kill(os.getpid(), 9)

        try:
            print(pay())
        except Exception:
            pass  # as a framework would
        """,
    )
    ag("exec", "--key", "k", "--", *agent, status=137)
    assert "settle" in ag("exec", "--key", "k", "--", *agent, status=8).error["hint"]
    ag("settle", "--run", only_run(ag), 2, "--answer", '{"id": 7}')
    assert (ag("exec", "--key", "k", "--", *agent).out, effects(ag)) == ("{'id': 7}\n", ["paid"])


def test_policies_on_call_apply_and_see_the_whole_request(ag):
    (ag.cwd / "rules").mkdir()
    (ag.cwd / "rules" / "pack.toml").write_text(POLICIES)
    run = ag.start()
    ag("pack-load", "--run", run, "./rules")
    agent = agent_of(
        ag,
        """
        for name in "wipe", "send":
            try:
                step(name=name)(lambda text: effect(name))("dear " * 500)
            except Exception as error:
                print(type(error).__name__)
        """,
    )
    assert ag("exec", "--run", run, "--", *agent, status=8).out == "UnauthorizedError\nHeldError\n"
    assert "dear " * 500 in ag("pending", "--run", run).out
    ag("approve", "--run", run, "p1", "--by", "me")
    ag("exec", "--run", run, "--", *agent)
    assert ag("check", "--write", exported(ag), "--", *agent).json["ok"]
    assert effects(ag) == ["send"]


def test_methods_of_one_name_are_two_steps_and_functions_get_a_warning(ag):
    text = """
        import sys
        from activegraph_cli import step
        class Lookup:
            @step
            def forward(self, order):
                return type(self).__name__
        class Refund(Lookup):
            pass
        print([tool().forward("A1") for tool in (Lookup, Refund)[:: int(sys.argv[1])]])
        step(lambda: 1)()
        step(lambda: 2)()
        sys.exit(1)
    """
    agent = script(ag, text)
    assert "are both the step <lambda>" in ag("exec", "--key", "k", "--", *agent, 1, status=1).err
    assert ag("exec", "--run", "key:k", "--", *agent, -1, status=1).out == "['Refund', 'Lookup']\n"
