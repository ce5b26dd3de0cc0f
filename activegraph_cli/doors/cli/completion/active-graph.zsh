#compdef active-graph
# Made by `active-graph completion zsh`. Source it, or save it as _active-graph in a folder of $fpath.

_active-graph() {
  local -a answer described
  local program=${(Q)words[1]} entry word
  [[ $program == \~/* ]] && program=$HOME/${program#??}
  answer=("${(@f)$(_ACTIVE_GRAPH_COMPLETE="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" $program 2>/dev/null </dev/null)}")
  [[ -n $answer[2] ]] && compset -P "${(b)answer[2]}"
  case $answer[1] in
    files) _files ;;
    folders) _files -/ ;;
    programs) _command_names -e ;;
    words)
      for entry in "${(@)answer[3,-1]}"; do
        word=${entry%%$'\t'*}
        described+=("${${:-${word//:/\\:}:${entry#*$'\t'}}%:}")
      done
      _describe -V active-graph described
      ;;
    *) return 1 ;;
  esac
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _active-graph "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
  compdef _active-graph active-graph
fi
