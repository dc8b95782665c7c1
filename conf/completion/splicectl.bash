# shellcheck shell=bash
# bash completion for splicectl(8).
# Commands and options come from --help. Listener and server names come from the running daemon.

# Prints one column of a table in `splicectl status`. Arguments: the title of the table's first
# column, a column number, and optionally a second column number to append after a slash.
_splicectl_names() {
    "$program" ${socket:+-s "$socket"} --timeout 1s status 2>/dev/null |
        awk -v title="$1" -v column="$2" -v second="${3-}" \
            '!NF { on = 0 } on { print $column (second ? "/" $second : "") } $1 == title { on = 1 }'
}

# Prints the candidates for the next argument of `splicectl server`.
_splicectl_server_words() {
    case $argument_count in
    0) printf '%s\n' drain disable enable weight ;;
    1) _splicectl_names UPSTREAM 1 2 ;;
    *) return 1 ;;
    esac
}

_splicectl_wants_file() {
    case $previous in
    -s | --socket | -w | --write) return 0 ;;
    --timeout | --id | --flow | --direction | --to | --speed | --wait) return 1 ;;
    esac
    [[ $current != -* ]] || return
    case $command in
    show | flows | extract | replay) return 0 ;;
    requests | digest) [[ $previous != --* || $previous =~ ^--(errors|redact|json)$ ]] ;;
    grep) ((argument_count > 0)) ;;
    *) return 1 ;;
    esac
}

_splicectl_candidates() {
    case $previous in
    --listener) _splicectl_names LISTENER 1 ;;
    --upstream) _splicectl_names UPSTREAM 1 ;;
    --server) _splicectl_names UPSTREAM 2 ;;
    *)
        local help
        help=$("$program" ${command:+"$command"} --help 2>/dev/null)
        if [[ $previous == -* && $help =~ \ "$previous"(,\ --[a-z-]+)?\ [A-Z] ]]; then
            return
        elif [[ $command == server && $current != -* ]] && _splicectl_server_words; then
            return
        elif [[ $command || $current == -* ]]; then
            sed -nE 's/^  (-., |    )(--[a-z-]+).*/\2/p' <<<"$help"
        else
            sed -nE 's/^  ([a-z]+)  .*/\1/p' <<<"$help"
        fi
        ;;
    esac
}

_splicectl() {
    local program=${1/#\~/$HOME} line=${COMP_LINE:0:COMP_POINT}
    local words word current='' previous='' command='' socket='' argument_count=0
    # Split the line here, because COMP_WORDS is also split at colons, which names may contain.
    IFS=$' \t=' read -ra words <<<"$line"
    if [[ $line != *[[:blank:]=] ]]; then
        current=${words[-1]}
        unset 'words[-1]'
    fi
    for word in "${words[@]:1}"; do
        if [[ $previous == -s || $previous == --socket ]]; then
            socket=${word/#\~/$HOME}
        elif [[ $word != -* && $previous != --timeout ]]; then
            [[ $command ]] && ((++argument_count))
            command=${command:-$word}
        fi
        previous=$word
    done

    COMPREPLY=()
    if _splicectl_wants_file; then
        compopt -o default
        return
    fi
    # Avoid compgen -W, which would run shell expansions on text from the daemon.
    # bash replaces only the part of the word that is in $2.
    while IFS= read -r word; do
        [[ $word == "$current"* ]] && COMPREPLY+=("$(printf %q "${word:${#current}-${#2}}")")
    done < <(_splicectl_candidates)
    return 0
}

complete -F _splicectl splicectl
