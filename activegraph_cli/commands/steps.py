"""The commands that take a script's steps: `call` and `llm`."""

from __future__ import annotations

from activegraph_cli.caller import NeedsProcess
from activegraph_cli.commands.declare import (
    LOCAL,
    NOTHING,
    Exit,
    Param,
    Text,
    choice,
    command,
    number,
    run_option,
)
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps, fields_in
from activegraph_cli.llm import PROVIDER_NAMES
from activegraph_cli.log.model import RULE_TYPES
from activegraph_cli.settings import duration, price, seconds, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.calls.mcp_tool import McpTool
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_FRESH = Param("--fresh", "Make the call even if its answer is recorded.")
_OFFLINE = Param("--offline", "Exit 7 if its answer is not recorded. So does AG_OFFLINE=1.")


def label(text: str) -> str:
    if not 0 < len(text) <= 256:
        raise ValueError("1 to 256 characters")
    return text


def _temperature(text: str) -> str:
    try:
        return f"{seconds(text):g}"
    except ValueError:
        raise ValueError("a number from 0 up") from None


def time_limit(text: str) -> float:
    try:
        return duration(text) if text[-1:].isalpha() else seconds(text)
    except ValueError:
        raise ValueError("a number of seconds, or a duration such as 90m or 2h") from None


def _statuses(text: str) -> tuple[int, ...]:
    try:
        return tuple(whole(0, 255)(word.strip()) for word in text.split(","))
    except ValueError:
        raise ValueError("exit statuses from 0 to 255, such as 0,1") from None


def _path(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("a path in printable UTF-8")
    return text


def chosen(name: str, is_on: bool, is_off: bool) -> bool | None:
    """What --NAME or --no-NAME has chosen, if either is given."""
    if is_on and is_off:
        raise InvalidError(f"give either --{name} or --no-{name}")
    return is_on if is_on or is_off else None


def require_program(argv: list[str], what: str) -> None:
    if not argv or not argv[0]:
        raise InvalidError(f"the {what} is missing", hint="put the program and its arguments after --")


@command(
    "call",
    run_option(),
    Param("--name NAME", "The tool's name, for `insights`.", label, required=True),
    Param("--stdin", "Read all of standard input first, and make it part of the request."),
    Param(
        "--timeout S",
        "End the command after this long, such as 30 or 5m, and exit 124.",
        time_limit,
        kind="number",
        default=0.0,
    ),
    Param("--key KEY", "This names the step, whatever its command and its input are.", label),
    Param("--ok-exit N,N", "These exit statuses are answers too, and are served.", _statuses, kind="names", default=()),
    Param("--once", "If its outcome is unknown, exit 8 until `settle`: the default, but also under exec --no-once."),
    Param("--no-once", "It is repeatable, so start it again if its outcome is unknown."),
    Param(
        "--in PATH",
        "This file's or folder's content is part of the request.",
        _path,
        kind="path",
        name="inputs",
        repeats=True,
    ),
    Param(
        "--out PATH",
        "Record this file or folder, and put it back when served.",
        _path,
        kind="path",
        name="outputs",
        repeats=True,
    ),
    _FRESH,
    _OFFLINE,
    Param("-- CMD...", "The program and its arguments, started without a shell. Or none, for a pack's tool."),
    example="call --run $R --name clock -- date",
    doors=LOCAL,
)
def call(
    session: Session,
    run: str,
    name: str,
    stdin: bool,
    timeout: float,
    key: str | None,
    ok_exit: tuple[int, ...],
    once: bool,
    no_once: bool,
    inputs: list[str],
    outputs: list[str],
    fresh: bool,
    offline: bool,
    cmd: list[str],
) -> Result:
    """Run a command, or serve its recorded answer.

    Its stdout and exit status are recorded, and passed on. Under exec or in a firing, the nth identical request
    gets the nth recorded success, or else runs. Anywhere else it gets the lineage's latest success. The command
    gets AG_STEP, which is the same at each try, to pass on as an idempotency key. One that names it is repeatable.
    """
    from activegraph_cli.calls.command import CommandTool, read_input
    from activegraph_cli.steps.answers import Terms

    if not session.caller.can_start_programs and (stdin or inputs or outputs or fresh or not cmd):
        raise NeedsProcess
    if cmd or not session.log.events.last(session.log.runs.get(run), RULE_TYPES):
        require_program(cmd, "command")
    found, given = session.log.runs.get(run), read_input(session) if stdin else None
    tool: CommandTool | McpTool
    if cmd:
        tool = CommandTool(session, name, cmd, given, timeout, key)
    else:
        from activegraph_cli.calls.pack_tool import pack_tool

        tool = pack_tool(session, run, name, given or b"", timeout, key)
    if isinstance(tool, CommandTool):
        tool.inputs, tool.outputs = inputs, outputs
    elif inputs or outputs:
        raise InvalidError(f"--in and --out do not go with {name}, which is a tool of an MCP server")
    terms = Terms(fresh, offline, ok_exit).for_tool(chosen("once", once, no_once), tool.is_repeatable)
    status, ctx = tool.call(found, terms)
    return Exit(status, str(fields_in(ctx).get("stderr", "")) if status else "")


@command(
    "llm",
    run_option(),
    Param("--model MODEL", "The model. The default is AG_MODEL.", label, required=True, setting="model"),
    Param("--system TEXT", "The system prompt."),
    Param(
        "--schema FILE",
        "A JSON Schema. The answer must fit it, and is printed as one line.",
        kind="path",
        doors=("cli",),
    ),
    Param("--schema-json JSON", "The schema itself.", kind="object", field="schema", doors=("python",)),
    Param(
        "--messages FILE",
        "The conversation so far, as JSON messages. A prompt follows them.",
        kind="path",
        doors=("cli",),
    ),
    Param("--messages-json JSON", "The messages themselves.", kind="array", field="messages", doors=("python",)),
    Param(
        "--tools FILE", "Tools that the model may call. Its whole message is then printed.", kind="path", doors=("cli",)
    ),
    Param("--tools-json JSON", "The tools themselves.", kind="array", field="tools", doors=("python",)),
    Param("--stream", "Print the text as it arrives.", doors=("cli",)),
    number("--max-tokens N", "The longest answer.", 1),
    Param("--temperature T", "As the provider has it.", _temperature, kind="number"),
    choice(
        "--provider", "|".join(PROVIDER_NAMES), "The API. The default follows the model's name and the environment."
    ),
    Param("--via CMD", "Ask this shell command instead: prompt on stdin, answer on stdout. Or set AG_LLM_VIA."),
    Param("--price IN/OUT", "Dollars for a million tokens, such as 0.15/0.60. Or set AG_PRICES.", price),
    Param("--timeout S", "For all tries together. The default is AG_LLM_TIMEOUT_S.", seconds, kind="number"),
    _FRESH,
    _OFFLINE,
    Param("--json", "Print the response's payload, and not only its text."),
    Param("--stdin", "Add standard input to the prompt, even if it is not this command's alone.", doors=("cli",)),
    Param("PROMPT", "The prompt, or - for standard input."),
    example="""llm --run $R --model shouter --via 'tr a-z A-Z' "hello there" """,
    doors=("cli", "python"),
)
def llm(
    session: Session,
    run: str,
    model: str,
    system: str | None,
    schema: str | None,
    schema_json: str | None,
    messages: str | None,
    messages_json: str | None,
    tools: str | None,
    tools_json: str | None,
    stream: bool,
    max_tokens: int | None,
    temperature: str | None,
    provider: str | None,
    via: str | None,
    price: tuple[float, float] | None,
    timeout: float | None,
    fresh: bool,
    offline: bool,
    json: bool,
    stdin: bool,
    prompt: str | None,
) -> Result:
    """Ask a model, or serve its recorded answer.

    It is recorded and served as `call` is. Text that is piped to it follows the prompt. It speaks OpenAI's API
    (OPENAI_API_KEY, OPENAI_BASE_URL), and so that of Ollama, llama.cpp and vLLM, and Anthropic's (ANTHROPIC_API_KEY,
    ANTHROPIC_BASE_URL).
    """
    from activegraph_cli.calls.model import Model
    from activegraph_cli.llm.question import Question
    from activegraph_cli.log.draft import check_size, parse_json
    from activegraph_cli.steps.answers import Terms

    found = session.log.runs.get(run)
    if [messages, tools, schema, "-" if stdin else prompt].count("-") > 1:
        raise InvalidError("only one of the prompt, the messages, the tools and the schema can be standard input")
    lacks_prompt = prompt is None and not (messages or messages_json)
    stdin = stdin or ("-" not in (prompt, messages, tools, schema) and session.caller.has_own_input(lacks_prompt))
    if lacks_prompt and not stdin:
        raise InvalidError("PROMPT is missing")
    piped = session.read_text("-", "prompt") if stdin or prompt == "-" else ""
    prompt = "\n\n".join(filter(None, [None if prompt == "-" else prompt, piped]))
    check_size(prompt, "the prompt", session.settings.max_payload, "AG_MAX_PAYLOAD sets the limit")
    schema = schema_json if schema is None else parse_json(session.read_text(schema, "schema"), schema)[1]
    question = Question(model, prompt, system, schema, max_tokens, temperature)
    if (messages, messages_json, tools, tools_json) != (None,) * 4:
        from activegraph_cli.calls.conversation import read_messages, read_tools

        question.messages = read_messages(session, messages, messages_json)
        question.tools = read_tools(session, tools, tools_json)
    if not (prompt.strip() or question.messages):
        raise InvalidError("the prompt is empty" if messages is None else f"{messages} has no messages")
    asked, shown = Model(session, question, provider, via, price, timeout), list[str]()
    if stream:
        asked.show = lambda text: _show(session, text, shown, is_wanted=not (json or schema or tools))
    response = asked.ask(found, Terms(fresh, offline))
    if json:
        return response
    if tools is not None:
        calls = {"tool_calls": response["tool_calls"]} if "tool_calls" in response else {}
        calls |= response.get("reasoning", ())
        return Text(dumps({"role": "assistant", "content": response["text"] or (None if calls else "")} | calls))
    if shown:
        return NOTHING if shown[-1].endswith("\n") else Text("")
    return Text(response["text"].removesuffix("\n"))


def _show(session: Session, text: str, shown: list[str], is_wanted: bool) -> None:
    if is_wanted and text:
        shown[:] = [text]
        try:  # noqa: SIM105 - importing contextlib costs start-up time
            session.caller.show(text)
        except BrokenPipeError:
            pass  # the answer is being paid for, and is still to be recorded
