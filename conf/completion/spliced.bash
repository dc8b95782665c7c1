# shellcheck shell=bash
# bash completion for spliced(8)

_spliced() {
    local current=$2 previous=$3
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    COMPREPLY=()
    case $previous in
    -c | --conf | --config | --mirror) compopt -o default ;;
    --listen | --to | --metrics) ;;
    *)
        mapfile -t COMPREPLY < <(compgen -W '--conf --check --print --show-secrets --listen --to
            --mirror --metrics --watch --help --version' -- "$current")
        ;;
    esac
}

complete -F _spliced spliced
