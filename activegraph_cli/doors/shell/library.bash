# shellcheck shell=bash
# The shell library of active-graph, for bash 3.2 or later. `active-graph help shell` explains it.
#
# A call takes a ticket, which names one of the resident process's pairs of FIFOs, sends its arguments,
# and does as the answer says. That takes builtins only, and no state that subshells would have to share.

_ag_home=${TMPDIR:-/tmp}
[[ $_ag_home == /* && -w $_ag_home ]] || _ag_home=/tmp
_ag_home=${_ag_home%/}/active-graph.$$.$RANDOM$RANDOM
_ag_dir=

# ag_open [[--dir] DIR]: starts the resident process, and creates or checks the store. DIR holds until ag_close.
ag_open() {
  local _ag_asked=("$@")
  [[ $# -eq 1 && $1 != -* ]] && _ag_asked=(--dir "$1")
  _ag_call init ${_ag_asked[@]+"${_ag_asked[@]}"} >/dev/null || return
  [[ $# -gt 0 ]] || return 0
  _ag_dir=${!#}
  _ag_dir=${_ag_dir#--dir=}
  [[ $_ag_dir == /* ]] || _ag_dir=$PWD/$_ag_dir
}

# ag_close: ends the resident process, once the calls under way are done. A later call starts another.
ag_close() {
  local _ag_status _ag_ticket
  _ag_dir=
  if _ag_take_ticket; then _ag_ask --close; fi
  return 0
}

_ag_call() {
  local _ag_status=direct _ag_ticket
  # Only a process of its own can drop the output when stdout is closed.
  if { true 7>&1; } 2>/dev/null && { _ag_take_ticket || { _ag_start && _ag_take_ticket; }; }; then _ag_ask "$@"; fi
  if [[ $_ag_status == direct ]]; then _ag_direct "$@"; else return "$_ag_status"; fi
}

# Sets _ag_names to the variables that a command sees even if they are not exported: its settings, and the secrets.
_ag_list_names() {
  local IFS=$' \t\n' _ag_name _ag_secrets=${AG_REDACT-}
  _ag_names=()
  for _ag_name in "${!AG_@}" NO_COLOR TERM "${_ag_keys[@]:?}" ${_ag_secrets//[^A-Za-z0-9_]/ }; do
    [[ $_ag_name == [0-9]* ]] || _ag_names+=("$_ag_name")
  done
}

# As a process of its own.
_ag_direct() (
  _ag_list_names
  export "${_ag_names[@]}"
  exec "${_ag_program[@]:?}" ${_ag_dir:+"--dir=$_ag_dir"} "$@"
)

_ag_start() {
  "${_ag_program[@]}" shell --resident "$$:$_ag_home" </dev/null >/dev/null 2>&1
}

# Opening a FIFO both ways first keeps the open from waiting, so a dead process shows as the end of the file.
# shellcheck disable=SC2094
_ag_take_ticket() {
  [[ -p $_ag_home/tickets && -O $_ag_home ]] &&
    IFS= read -r -n 1 -t 1 _ag_ticket 2>/dev/null 9<>"$_ag_home/tickets" <"$_ag_home/tickets" 9>&-
}

# The request holds the secrets' values, which `set -x` would print.
_ag_ask() {
  if [[ $- == *x* ]]; then
    set +x
    _ag_exchange "$@"
    set -x
  else
    _ag_exchange "$@"
  fi
}

_ag_exchange() {
  local _ag_line=$_ag_home/$_ag_ticket _ag_name _ag_step _ag_terminals=- _ag_variables=() _ag_lost='' _ag_copied=n
  local IFS=$' \t\n' _ag_names
  [[ -t 1 ]] && _ag_terminals+=1
  [[ -t 2 ]] && _ag_terminals+=2
  _ag_list_names
  for _ag_name in "${_ag_names[@]}"; do _ag_variables+=("$_ag_name=${!_ag_name-}"); done
  set -- "$PWD" "$_ag_terminals" "${#_ag_variables[@]}" "${_ag_variables[@]}" ${_ag_dir:+"--dir=$_ag_dir"} "$@"
  _ag_status=
  # shellcheck disable=SC2094
  {
    { printf '%s\0' "$(($# + 1))" "$@" && export -p && printf '\0'; } >&8
    while IFS= read -r -d '' -u 9 _ag_step; do
      case $_ag_step in
        o*) printf %s "${_ag_step:1}" || _ag_lost=5 ;;
        e*) printf %s "${_ag_step:1}" >&2 || : ;;
        '>') command cat "$_ag_line.data" || [[ $? -gt 128 ]] || _ag_lost=5 ;;
        '<') command cat 2>/dev/null >"$_ag_line.data" && _ag_copied=y ;;
        '?') printf %s "$_ag_copied" >&8 ;;
        x*) _ag_status=${_ag_lost:-${_ag_step:1}} && break ;;
      esac
    done
  } 8<>"$_ag_line.answer" 9<"$_ag_line.answer" 8<>"$_ag_line.request"
  [[ $_ag_status ]] && return
  _ag_status=4
  echo '{"error":{"code":-32000,"message":"the resident process ended during the call; a write may have been stored"}}' >&2
}
