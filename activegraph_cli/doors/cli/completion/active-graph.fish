# Made by `active-graph completion fish`.

function __active_graph_complete
    set -l program (commandline --current-process --tokenize | string match --invert --regex '^\w+=')[1]
    set program (string replace --regex '^~/' "$HOME/" -- $program)
    command --query $program; or return
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -l answer (env _ACTIVE_GRAPH_COMPLETE="$line" $program 2>/dev/null </dev/null)
    set -l kept "$answer[2]"
    set -l typed (commandline --current-token --cut-at-cursor | string sub --start (math (string length -- $kept) + 1))
    set -l found
    switch "$answer[1]"
        case words
            set found $answer[3..-1]
        case files
            # What fish offers to a command that it does not know is the paths.
            set found (complete --do-complete "__active_graph_paths $typed")
        case folders
            set found (complete --do-complete "__active_graph_paths $typed" | string match --regex '.*/$')
        case programs
            set found (complete --do-complete "$typed")
    end
    string join -- \n $kept$found
end

complete --command active-graph --erase
complete --command active-graph --no-files --keep-order --arguments '(__active_graph_complete)'
