# shellcheck shell=bash
# Made by `active-graph completion bash`. For bash 3.2 and later; the bash-completion package is not needed.

_active_graph() {
  local program=$1 kind kept word
  [[ $program == \~/* ]] && program=$HOME/${program#??}
  local typed=${COMP_LINE:0:COMP_POINT}
  typed=${typed##*[ =]}
  COMPREPLY=()
  {
    IFS= read -r kind
    IFS= read -r kept
    # Readline replaces only $2, which starts at the last =, @ or colon.
    while [[ $2 != "$kept"* ]]; do kept=${kept#?}; done
    while IFS=$'\t' read -r word _; do
      [[ $word == *:* && $typed == *:"$2" ]] && word=${word#"${typed%"$2"}"}
      COMPREPLY+=("$kept$word")
    done
  } <<<"$(_ACTIVE_GRAPH_COMPLETE=${COMP_LINE:0:COMP_POINT} "$program" 2>/dev/null </dev/null)"
  case $kind in
    files) _active_graph_paths default file "$kept" "${2#"$kept"}" ;;
    folders) _active_graph_paths dirnames directory "$kept" "${2#"$kept"}" ;;
    programs) while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -c -- "$2") ;;
  esac
  return 0
}

# OPTION ACTION KEPT TYPED. Readline does it best, but not after an @, and bash 3.2 has no compopt.
_active_graph_paths() {
  local path
  [[ -z $3 ]] && compopt -o "$1" 2>/dev/null && return
  while IFS= read -r path; do
    if [[ -d ${path/#\~/$HOME} ]]; then
      path+=/
      compopt -o nospace 2>/dev/null
    fi
    printf -v path %q "$path"
    [[ $path == '\~/'* ]] && path=${path#?}
    COMPREPLY+=("$3$path")
  done < <(compgen -A "$2" -- "$4")
}

complete -F _active_graph active-graph
