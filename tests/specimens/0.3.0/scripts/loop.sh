# A pack whose model uses tools: one fails, and the other needs approval if there is a file `hold`.
set -eu
mkdir -p loop
cat >loop/pack.toml <<'END'
pack = { name = "loop", version = "1.0.0" }
prompts.go.text = "Mend it."
tools.probe = { run = ["sh", "-c", "echo probe >>ran; echo broken; echo why >&2; exit 1"], input = { type = "object" } }
tools.mend.run = ["sh", "-c", "echo mend >>ran; cat"]
behaviors.go = { on = "x.go", llm = { prompt = "go", model = "scripted", tools = ["mend", "probe"] } }
END
[[ ! -e hold ]] || echo 'policies = [{ kind = "mend", actions = ["call"], require = "approval" }]' >>loop/pack.toml
cat >model.sh <<'END'
case $(grep -c '^Result') in
  0) echo '{"tool":"mend","input":"it"}' ;;
  1) echo '{"tool":"probe","input":"{}"}' ;;
  *) echo '{"answer":"mended"}' ;;
esac
END
active-graph pack-load loop
active-graph emit --type x.go --payload '{}'
AG_LLM_VIA='sh model.sh' active-graph react --strict
