"""The commands that make a script resumable: `exec`, `call` and `llm`."""

from __future__ import annotations

from activegraph_cli.commands.declare import Exit, Param, Text, choice, command, number, run_option
from activegraph_cli.errors import InvalidError
from activegraph_cli.log import validate
from activegraph_cli.log.model import RULE_TYPES
from activegraph_cli.settings import price, seconds
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_FRESH = Param("--fresh", "Make the call even if its answer is recorded.")
_OFFLINE = Param("--offline", "Exit 7 if its answer is not recorded. So does AG_OFFLINE=1.")


def _label(text: str) -> str:
    if not 0 < len(text) <= 256:
        raise ValueError("1 to 256 characters")
    return text


def _temperature(text: str) -> str:
    try:
        return f"{seconds(text):g}"
    except ValueError:
        raise ValueError("a number from 0 up") from None


def _require_program(argv: list[str], what: str) -> None:
    if not argv or not argv[0]:
        raise InvalidError(f"the {what} is missing", hint="put the program and its arguments after --")


@command(
    "exec",
    Param("--run RUN", "Resume this run. The default is AG_RUN, or else a new run.", validate.run_id),
    Param("--key KEY", "Resume the run of this name, or start it. If it has ended, do nothing.", _label),
    Param("--goal TEXT", "What a new run is for.", default=""),
    Param("-- SCRIPT...", "The program and its arguments. It gets AG_DIR and AG_RUN.", kind="path"),
    example="""exec --key nightly -- active-graph call --name clock -- date""",
)
def exec_(session: Session, run: str | None, key: str | None, goal: str, script: list[str]) -> Result:
    """Run a script so that it can be resumed.

    It exits as the script does. Success ends the run, and otherwise the run stays live. On a resume the script
    runs from the top: calls that succeeded are served in order, recorded emits are not repeated, and reads see
    the run as it was at that step. A command that was killed before its answer was recorded runs twice.
    """
    from activegraph_cli.resume.exec import execute, run_named
    from activegraph_cli.write import lifecycle

    _require_program(script, "script")
    if run and key:
        raise InvalidError("give either --run or --key")
    settings = session.settings
    if not (run or key or Scope(session).is_in_script_or_body) and settings.run:  # in those, AG_RUN is the outer run
        run = validate.run_id(settings.run)
    if key:
        chosen = run_named(session, key, goal)
    else:
        chosen = session.log.runs.get(run) if run else lifecycle.start(session, goal, None)
    return Exit(execute(session, chosen, script, by_key=bool(key)))


@command(
    "call",
    run_option(),
    Param("--name NAME", "The tool's name, for `insights`.", _label, required=True),
    Param("--stdin", "Standard input is part of the request. Otherwise it is left alone."),
    Param("--timeout S", "End the command after this many seconds, and exit 124.", seconds, kind="number", default=0.0),
    _FRESH,
    _OFFLINE,
    Param("-- CMD...", "The program and its arguments, started without a shell. Or none, for a pack's tool."),
    example="call --run $R --name clock -- date",
    doors=("cli", "python"),
)
def call(
    session: Session, run: str, name: str, stdin: bool, timeout: float, fresh: bool, offline: bool, cmd: list[str]
) -> Result:
    """Run a command, or serve its recorded answer.

    Its stdout and exit status are recorded, and passed on. Under exec or in a firing, the nth identical request
    gets the nth recorded success, or else runs. Anywhere else it gets the lineage's latest success.
    """
    from activegraph_cli.resume.tool_call import Tool, read_input

    if cmd or not session.log.events.last(session.log.runs.get(run), RULE_TYPES):
        _require_program(cmd, "command")
    found, given = session.log.runs.get(run), read_input(session) if stdin else None
    if cmd:
        return Exit(Tool(session, name, cmd, given, timeout).call(found, fresh, offline))
    from activegraph_cli.resume.pack_tool import pack_tool

    return Exit(pack_tool(session, run, name, given or b"", timeout).call(found, fresh, offline))


@command(
    "llm",
    run_option(),
    Param("--model MODEL", "The model. The default is AG_MODEL.", _label, required=True, setting="model"),
    Param("--system TEXT", "The system prompt."),
    Param(
        "--schema FILE",
        "A JSON Schema. The answer must fit it, and is printed as one line.",
        kind="path",
        doors=("cli",),
    ),
    Param("--schema-json JSON", "The schema itself.", kind="object", field="schema", doors=("python",)),
    number("--max-tokens N", "The longest answer.", 1),
    Param("--temperature T", "As the provider has it.", _temperature, kind="number"),
    choice("--provider", "openai|anthropic", "The API. The default follows the model's name and the environment."),
    Param("--via CMD", "Ask this shell command instead: prompt on stdin, answer on stdout. Or set AG_LLM_VIA."),
    Param("--price IN/OUT", "Dollars for a million tokens, such as 0.15/0.60. The default is in AG_PRICES.", price),
    Param("--timeout S", "For all tries together. The default is AG_LLM_TIMEOUT_S.", seconds, kind="number"),
    _FRESH,
    _OFFLINE,
    Param("--json", "Print the response's payload, and not only its text."),
    Param("PROMPT", "The prompt, or - for standard input.", required=True),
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
    max_tokens: int | None,
    temperature: str | None,
    provider: str | None,
    via: str | None,
    price: tuple[float, float] | None,
    timeout: float | None,
    fresh: bool,
    offline: bool,
    json: bool,
    prompt: str,
) -> Result:
    """Ask a model, or serve its recorded answer.

    It is recorded and served as `call` is. It speaks OpenAI's API (OPENAI_API_KEY, OPENAI_BASE_URL), and so
    that of Ollama, llama.cpp and vLLM, and Anthropic's (ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL).
    """
    from activegraph_cli.llm.question import Question
    from activegraph_cli.log.draft import check_size, parse_json
    from activegraph_cli.resume.llm_call import Model

    found = session.log.runs.get(run)
    prompt = session.read_text("-", "prompt") if prompt == "-" else prompt
    if not prompt.strip():
        raise InvalidError("the prompt is empty")
    check_size(prompt, "the prompt", session.settings.max_payload, "AG_MAX_PAYLOAD sets the limit")
    schema = schema_json if schema is None else parse_json(session.read_text(schema, "schema"), schema)[1]
    question = Question(
        model=model, prompt=prompt, system=system, schema=schema, max_tokens=max_tokens, temperature=temperature
    )
    response = Model(session, question, provider, via, price, timeout).ask(found, fresh, offline)
    return response if json else Text(response["text"].removesuffix("\n"))
