# Completion for `interlock` and `train`, from `interlock completion`. Make it again after an upgrade.
_interlock() {
    local -A flags=@@flags
    local -A values=@@values
    local -A overrides_from=@@overrides_from
    local commands=@@commands
    local overrides=@@overrides

    # Bash splits its own words at every "=", so the line is split here.
    local line=${COMP_LINE:0:COMP_POINT}
    local word=${line##* } typed choices choice
    read -ra typed <<< "${line%"$word"}"
    if [[ ${typed[0]} == *train ]]; then typed[0]=train; else typed=("${typed[@]:1}"); fi

    if (( ${#typed[@]} == 0 )); then
        choices=$commands
    elif [[ ${values["${typed[0]} ${typed[-1]}"]+set} ]]; then
        choices=${values["${typed[0]} ${typed[-1]}"]}
    elif [[ $word == -* ]]; then
        choices=${flags[${typed[0]}]}
    elif [[ ${overrides_from[${typed[0]}]} ]] && (( ${#typed[@]} > ${overrides_from[${typed[0]}]} )); then
        choices=$overrides
    fi

    # A key is completed one part at a time. Where nothing is offered, bash offers files.
    COMPREPLY=()
    for choice in $choices; do
        [[ $choice == "$word"* && ! ( $choice == "$word" && $word == *= ) ]] || continue
        if [[ ${choice#"$word"} =~ ^[^.=]*[.=] ]]; then choice=$word${BASH_REMATCH[0]}; else choice+=" "; fi
        [[ $word == *=* && $COMP_WORDBREAKS == *=* ]] && choice=${choice#*=}
        COMPREPLY+=("$choice")
    done
}
complete -o default -o nospace -F _interlock interlock train
