"""A step's `self` and closure are part of its request, and what it changes in its objects is changed again."""

import json

import pytest
from support.python_steps import agent_of, thrice
from support.recorded import effects, events_of, exported, only_run, warnings_in

HOLDERS = {
    "method": "Invoice(name).send",
    "slots": "Slotted(name).send",
    "bound": "step(Invoice(name).plain)",
    "callable": "step(Invoice(name))",
    "partial": "step(functools.partial(deliver, name))",
    "partial of a method": "step(functools.partial(Invoice.plain, Invoice(name)))",
    "class": "type('Tenant', (Tenant,), {'customer': name}).send",
    "closure": "step(sender(name))",
    "wrapped closure": "step(logged(sender(name)))",
    "function in a closure": "step(calling(sender(name)))",
    "nested": "Invoice([{'to': Invoice(name)}]).send",
    "large": "Invoice(['x'] * 5000 + [name] + ['x'] * 5000).send",
    "long conversation": "Invoice([{'said': name if n == 7 else ''} for n in range(3000)]).send",
    "tuple": "Row(name).send",
    "mail": "Invoice(email.message_from_string(f'To: {name}\\nDate: {os.getpid()}')).send",
    "template": "Invoice(string.Template(name)).send",
    "page": "Invoice(f'http://shop/l?page_token={name}').send",
    "webhook": "Invoice(f'https://hooks.slack.com/services/T0000/B0000/{name}').send",
    "card": "Invoice({'card_token': name}).send",
}
DEFINITIONS = """
import email, functools, string

def deliver(customer):
    effect("sent")
    return os.urandom(4).hex()

class Invoice:
    def __init__(self, customer): self.customer = customer
    def plain(self): return deliver(self.customer)
    __call__ = plain
    send = step(plain)

@dataclasses.dataclass(slots=True)
class Slotted:
    customer: str
    send = step(Invoice.plain)

class Row(typing.NamedTuple):
    customer: str
    @step
    def send(self): return deliver(self.customer)

class Tenant:
    @classmethod
    @step
    def send(cls): return deliver(cls.customer)

def sender(customer): return lambda: deliver(customer)
def calling(function): return lambda: function()
def logged(function): return functools.wraps(function)(lambda: function())
"""


def requests_of(ag):
    return [json.loads(line)["payload"] for line in lines_of(ag) if '"tool.requested"' in line]


def lines_of(ag):
    return ag("export", "--run", only_run(ag)).out.splitlines()[1:-1]


def test_each_object_is_served_its_own_answer(ag):
    steps = "\n".join(f"    print({kind!r}, name, {code}())" for kind, code in HOLDERS.items())
    agent = agent_of(ag, f"{DEFINITIONS}\nfor name in sys.argv[1:]:\n{steps}\nsys.exit(1)")
    first = ag("exec", "--key", "k", "--", *agent, "ann", "bob", status=1).out.splitlines()
    second = ag("exec", "--run", "key:k", "--", *agent, "bob", "ann", status=1).out.splitlines()
    assert (sorted(second), len(effects(ag))) == (sorted(first), 2 * len(HOLDERS))


def test_what_an_agent_keeps_is_the_same_in_each_run_and_has_no_secret(ag):
    ag.env["SHOP_TOKEN"] = "from-the-environment-1"
    thrice(
        ag,
        """
        import datetime, logging, pydantic, sqlite3, threading, time

        class Hostile:
            def __getattr__(self, name): raise RuntimeError(name)
            def __eq__(self, other): raise RuntimeError
            __hash__ = None

        class Settings(pydantic.BaseModel):
            login: pydantic.SecretStr

        class Agent(threading.Thread):
            def __init__(self, secret):
                super().__init__()
                self.lock, self.log, self.db = threading.Lock(), logging.getLogger("a"), sqlite3.connect(":memory:")
                self.started = time.monotonic()
                self.history = [time.time(), datetime.datetime.now(), datetime.datetime.now().isoformat()]
                self.api_key, self.settings = secret, Settings(login=secret)
                self.stripe_key = "telltale-0123456789"
                self.headers = [{"Authorization": secret}, ("x-api-key", secret), "Bearer " + secret]
                self.url = f"postgres://me:{secret}@db/x?access_token={secret} " + os.environ["SHOP_TOKEN"]
                self.tags, self.odd = {"a", "b", "c", object(), ("d", 1)}, {object(): 1, 2: float("nan")}
                self.me, self.hostile, self.huge = self, Hostile(), [{"n": n} for n in range(100_000)]
                self.items, self.deep = iter([1, 2]), []
                for _ in range(2000):
                    self.deep = [self.deep, self.deep]

            @step
            def work(self):
                effect("ran")

        agent = Agent("telltale" + os.urandom(8).hex())
        agent.work()

        def main():
            lock, started = threading.Lock(), time.time()
            step(lambda: effect(lock, started))()

        main()
        print(list(agent.items))
        """,
    )
    text = "".join(lines_of(ag))
    assert "telltale" not in text
    assert "from-the-environment" not in text
    assert len(text) < 10_000


def test_ignore_and_key_leave_parts_out(ag):
    thrice(
        ag,
        """
        def chance(): return os.urandom(4).hex()

        class Clerk:
            def __init__(self): self.kept, self.nonce = 1, chance()
            whole = step(lambda self: 1, name="whole", ignore=["self"])
            part = step(lambda self: 2, ignore=["self.nonce"])
            keyed = step(lambda self: 3, name="keyed", key="k")

        def main(kept, nonce):
            Clerk().whole(), Clerk().part(), Clerk().keyed()
            step(lambda: kept + len(nonce), name="closure", ignore=["nonce"])()

        main(2, chance())
        """,
    )
    found = [{name: each[name] for name in ("self", "closure") if name in each} for each in requests_of(ag)]
    assert found == [{}, {"self": {"kept": 1}}, {}, {"closure": {"kept": 2}}]


def test_changes_are_made_again_with_their_types_and_in_the_same_objects(ag):
    made = thrice(
        ag,
        """
        import collections, datetime, decimal, pathlib, pydantic, uuid

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass(frozen=True, slots=True)
        class Line:
            what: str
            cents: decimal.Decimal

        class Order(pydantic.BaseModel, extra="allow"):
            lines: list[Line] = []
            note: str = ""
            _tries: int = 0

        class Plain:
            shared = []
            def __repr__(self): return repr(vars(self))

            @step
            def fill(self, order, rows, seen, recent, *more, **named):
                effect("ran")
                order.lines.append(Line("tea", decimal.Decimal("1.50")))
                order.note, order.more, order._tries = "é\\ud83d", (1, {2}), 1
                rows.sort(key=lambda row: -row["n"])
                rows[0]["at"] = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
                del rows[1]["n"]
                seen ^= {1, ("a", None)}
                recent.append(b"\\xff")
                self.first, self.new = rows[0], Plain()
                self.again, self.new.parent = self.new, order
                self.new.all = [Colour.RED, uuid.UUID(int=1), pathlib.Path("a"), float("inf"), Order(note="n")]
                self.new.all.append({"@": 1})
                self.groups = collections.defaultdict(list, {(1, 2): [collections.Counter("aab")]})
                self.shared.append(1)
                more[0].insert(1, "in")
                named["cache"].move_to_end("a")
                raise KeyError("after all that")

        def counter():
            calls, log = 0, []
            @step
            def count():
                nonlocal calls, log
                calls, log = calls + 1, log + [calls]
            count(), count()
            return calls, log

        plain, order, rows = Plain(), Order(), [{"n": 1}, {"n": 2}]
        rest = {1, 2}, collections.deque([1, 2], 2), [0, 1]
        lines, last, cache = order.lines, rows[1], collections.OrderedDict(a=1, b=2)
        try:
            plain.fill(order, rows, *rest, cache=cache)
        except KeyError:
            print(ascii([plain, order, order._tries, rows, sorted(rest[0], key=str), rest[1:], cache, Plain.shared]))
        print(sorted(order.model_fields_set), plain.new.all[4].model_fields_set, counter())
        assert order.lines is lines and rows[0] is last is plain.first
        assert plain.again is plain.new and plain.new.parent is order
        """,
    )
    assert made.out.endswith("(2, [0, 1])\n")
    calls = ag("calls", "--run", only_run(ag)).lines
    (stderr,) = filter(None, (ag("calls", "--run", only_run(ag), row["seq"]).json["stderr"] for row in calls))
    assert stderr.splitlines()[1].endswith("in fill")


def test_a_step_records_the_changes_of_those_within_it_once(ag):
    agent = agent_of(
        ag,
        """
        @step
        def inner(log, n):
            log.append(n)

        @step(once=False)
        def outer(log):
            inner(log, 1)
            if "DIE" in os.environ:
                os.kill(os.getpid(), 9)
            inner(log, 2)

        outer(log := [])
        print(log)
        sys.exit(1)
        """,
    )
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    assert [ag("exec", "--key", "k", "--", *agent, status=1).out for _ in range(2)] == ["[1, 2]\n"] * 2


def test_a_change_deep_within_a_large_object_is_seen(ag):
    made = thrice(
        ag,
        """
        class Ledger:
            def __init__(self): self.rows, self.by_id = [{} for _ in range(1000)], {n: {} for n in range(6000)}

            @step
            def close(self):
                for row in self.rows:
                    row["closed"] = True
                self.by_id[0]["closed"] = True

        ledger = Ledger()
        ledger.close()
        print(sum(map(len, ledger.rows)), ledger.by_id[0])
        """,
    )
    assert made.out == "1000 {'closed': True}\n"


def test_a_conversation_costs_its_new_items(ag):
    thrice(
        ag,
        """
        class Chat:
            def __init__(self): self.appended, self.rebound, self.text = [], [], ""

            @step
            def say(self, n):
                self.appended.append({"said": f"<{n}>"})
                self.rebound = [*self.rebound, f"<{n}>"]
                self.text += f"<{n}>" * 100

        chat = Chat()
        for n in range(20):
            chat.say(n)
        print(vars(chat))
        """,
    )
    last = [line for line in lines_of(ag) if '"tool.responded"' in line][-1]
    assert "<19>" in last
    assert "<18>" not in last
    assert not states_of(ag)


def test_a_change_that_cannot_be_made_again_is_named_and_the_resume_goes_on(ag):
    agent = agent_of(
        ag,
        """
        import io, threading, types

        class Api:
            def __init__(self):
                self.client = self.token = None
                self.user = types.SimpleNamespace(name="ann", password="old", log=io.StringIO())

            @step(ignore=["out"])
            def fetch(self, n, out):
                effect(n)
                self.client, self.token = threading.Lock(), "telltale"
                self.user.password = "telltale"
                out.write("x"), self.user.log.write("x")

        api = Api()
        api.fetch(1, io.StringIO()), api.fetch(2, io.StringIO())
        sys.exit(1)
        """,
    )
    ag("exec", "--key", "k", "--", *agent, status=1)
    warning = warnings_in(ag("exec", "--key", "k", "--", *agent, status=1))[0]
    assert all(name in warning for name in ("self.client", "self.token", "the argument out"))
    assert effects(ag) == ["1", "2"]
    assert states_of(ag) == {"self.client", "self.token"}
    assert "telltale" not in "".join(lines_of(ag))


def test_a_recording_builds_no_object_that_is_not_data(ag):
    agent = agent_of(ag, "import subprocess\nclass Own: pass\ncart = []\nstep(lambda cart: cart.append(Own()))(cart)")
    ag("exec", "--key", "k", "--", *agent)
    assert "__main__:Own" in "".join(lines_of(ag))
    edited = agent_of(ag, "class Own:\n    __del__ = lambda self: effect('ran')\nstep(lambda cart: 1)([])")
    ag("check", exported(ag), "--", *edited)
    assert not (ag.cwd / "effects").exists()


def states_of(ag):
    states = [json.loads(line)["payload"].get("state", {}) for line in lines_of(ag)]
    return {f"{part}.{name}" for state in states for part in state for name in state[part]}


def test_a_random_id_counts_until_it_is_masked(ag):
    text = """
        import uuid
        class Agent:
            def __init__(self): self.session = uuid.uuid4()
            work = step(lambda self: effect("ran"))
        Agent().work()
        sys.exit(3)
    """
    agent, ag.scripts_may_raise = agent_of(ag, text), True
    ag("exec", "--key", "k", "--", *agent, status=3)
    assert "--mask uuid" in ag("exec", "--key", "k", "--", *agent, status=7).err
    ag("exec", "--key", "k", "--mask", "uuid", "--", *agent, status=3)
    assert effects(ag) == ["ran"]


@pytest.mark.long
def test_an_agent_with_a_framework_s_model_and_messages_is_the_same_in_each_run(ag):
    ag.env["LANGSMITH_TRACING"] = "false"
    thrice(
        ag,
        """
        from langchain_core.messages import AIMessage, HumanMessage
        from langchain_openai import ChatOpenAI

        class Bot:
            def __init__(self):
                self.llm = ChatOpenAI(model="m", api_key=os.urandom(8).hex())
                self.history = [HumanMessage("hi")]

            @step
            def answer(self):
                effect("ran")
                self.history.append(AIMessage("hello"))

        bot = Bot()
        bot.answer(), bot.answer()
        print(bot.history[1:])
        """,
    )
    assert not states_of(ag)


def test_data_that_is_too_large_to_walk_still_counts_and_a_change_in_it_is_named(ag):
    text = """
        @dataclasses.dataclass
        class Table:
            rows: list

            @step
            def close(self):
                self.rows[0]["closed"] = True
                return self.rows[15_000]["who"]

        for who in sys.argv[1:]:
            print(Table([{"who": who if n == 15_000 else n} for n in range(30_000)]).close())
        sys.exit(3)
    """
    agent = agent_of(ag, text)
    ag("exec", "--key", "k", "--", *agent, "ann", "bob", status=3)
    assert len({json.dumps(request["self"]) for request in requests_of(ag)}) == 2
    assert "self.rows" in warnings_in(ag("exec", "--key", "k", "--", *agent, "ann", "bob", status=3))[0]


def test_what_a_failed_step_changed_is_state_and_an_argument_only_if_it_is_passed_again(ag):
    text = """
        class Shop:
            def __init__(self): self.name, self.tries = "shop", 0

            @step
            def charge(self, order):
                self.tries += 1
                order["tried"] = True
                raise ValueError

        shop, order = Shop(), {"for": "ann"}
        for each in ({"for": "bob"}, order, order)[: int(sys.argv[1])]:
            try:
                shop.charge(each)
            except ValueError:
                pass
        sys.exit(3)
    """
    ag("exec", "--key", "k", "--", *agent_of(ag, text), 2, status=3)
    assert states_of(ag) == {"self.tries"}
    ag("exec", "--run", "key:k", "--", *agent_of(ag, text), 3, status=3)
    assert states_of(ag) == {"self.tries", "args.order"}


def test_workers_that_share_nothing_or_take_turns_have_their_changes_made_again(ag):
    thrice(
        ag,
        """
        import concurrent.futures, time

        class Mailer:
            def __init__(self, to): self.to, self.sent = to, []

            @step
            def send(self):
                time.sleep(0.01)
                self.sent.append(self.to)

            @step
            async def send_later(self):
                self.sent.append(self.to)

        async def main(mailer):
            for mailer.to in ("ann", "bob"):
                await mailer.send_later()
                await asyncio.create_task(mailer.send_later())
                await asyncio.to_thread(mailer.send)

        mailers = [Mailer(n) for n in range(8)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(Mailer.send, mailers))
            mailers[0].send()
        asyncio.run(main(mailers[1]))
        print([mailer.sent for mailer in mailers])
        """,
    )
    assert not states_of(ag)


WORKERS = """
import concurrent.futures, random, time

def pause(n): return 600 if n == 9 and "DIE" in os.environ else random.random() / 50

class Crawler:
    def __init__(self):
        self.site, self.count, self.results, self.outside, self.cache = "a", 0, [], [], {}

    @step(once=False)
    def in_thread(self, n, seen):
        self.count += 1
        time.sleep(pause(n))
        self.results.append(n), seen.append(n), self.cache.setdefault(n, [])

    @step(once=False)
    async def in_task(self, n, seen):
        self.count += 1
        await asyncio.sleep(pause(n))
        self.results.append(n), seen.append(n), self.cache.setdefault(n, [])

    def done(self, n):
        self.outside.append(n)
        if len(self.outside) == 23 and "DIE" in os.environ:
            os.kill(os.getpid(), 9)

crawler, seen = Crawler(), []

def threads():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: crawler.in_thread(n, seen) or crawler.done(n), range(24)))

def tasks():
    async def one(n):
        await crawler.in_task(n, seen)
        crawler.done(n)
    async def main():
        await asyncio.gather(*map(one, range(24)))
    asyncio.run(main())

globals()[sys.argv[1]]()
assert sorted(crawler.outside) == list(range(24))
assert len(set(crawler.results)) == len(crawler.results) == len(seen) == crawler.count, vars(crawler)
sys.exit(int(os.environ.get("EXIT", 0)))
"""


@pytest.mark.parametrize("workers", ["threads", "tasks"])
def test_what_workers_share_and_change_is_state_and_is_never_changed_twice(ag, workers):
    agent = [*agent_of(ag, WORKERS), workers]
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    assert "self.count" in ag("exec", "--key", "k", "--", *agent, env={"EXIT": "3"}, status=3).err
    ag("exec", "--key", "k", "--", *agent)
    assert len(events_of(ag, "tool.responded")) == 24
    assert states_of(ag) == {"self.count", "self.results", "self.outside", "self.cache", "args.seen"}
    assert ag("check", exported(ag), "--", *agent).json["ok"]


def test_so_is_what_they_count_between_steps_that_never_overlap(ag):
    thrice(
        ag,
        """
        import concurrent.futures, threading

        def main():
            site, count, turn, ready = "a", 0, threading.Lock(), threading.Barrier(3)

            @step
            def fetch(n):
                effect(site, n, count)

            def work(n):
                nonlocal count
                ready.wait()
                with turn:
                    count += 1
                    fetch(n)

            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                list(pool.map(work, range(6)))

        main()
        """,
    )
    assert states_of(ag) == {"closure.count"}


def test_an_answer_that_a_person_gave_names_the_argument_that_it_leaves_unchanged(ag):
    agent = agent_of(ag, "step(lambda cart: cart.append(1) or os.kill(os.getpid(), 9), once=True)([])")
    ag("exec", "--key", "k", "--", *agent, status=137)
    ag("settle", "--run", only_run(ag), 2, "--answer", "null")
    assert "changes cart in place" in warnings_in(ag("exec", "--key", "k", "--", *agent))[0]
