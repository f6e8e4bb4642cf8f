# shellcheck shell=bash
# Bash completion for weir(8). Commands, options and operands come from the command's own help.

# Offers the words on its input that fit. Unlike compgen -W it expands none, since they may be names
# that others chose.
_weir_offer() {
	local word

	while IFS= read -r word; do
		[[ $word && $word == "$cur"* ]] && printf -v word %q "$word" && COMPREPLY+=("$word")
	done
	return 0
}

_weir_words() {
	_weir_offer < <(printf '%s\n' "$@")
}

# _weir_column HEADING ARGUMENT...: a column of the table that weir prints, if we may read the state.
_weir_column() {
	"$weir" "${@:2}" 2>/dev/null | awk -v heading="$1" '
		NR == 1 { start = index(" " $0 " ", " " heading " ") }
		NR > 1 && start { $0 = substr($0, start); if (!seen[$1]++) print $1 }'
}

# _weir_value PLACEHOLDER: what the help calls the value.
_weir_value() {
	case $1 in
	FILE) _filedir ;;
	IFACE) _weir_offer < <(sed -nE 's/^ *([^ :]+):.*/\1/p' /proc/net/dev) ;;
	JOB | TENANT | SERVICE) _weir_offer < <(_weir_column NAME "${1,,}" list) ;;
	GROUP) _weir_offer < <(_weir_column NAME group list "${operands[0]-}") ;;
	MODE) _weir_words auto tc native generic offload ;;
	ROLE) _weir_words box worker ;;
	FORM) _weir_words hosts boxes both best ;;
	PROTOCOL) _weir_words weir memcached dns raw ;;
	WAY) _weir_words hidden source proxy ;;
	POLICY) _weir_words auto pallas jsq2 hash ;;
	OP) _weir_words sum avg min max band bor bxor ;;
	PRECISION) _weir_words default block element half level ;;
	TYPE) _weir_words {,u}int{8,16,32,64} float{16,32,64} bfloat16 ;;
	WORKLOAD) _weir_words {normal,port}-{bimodal,rocksdb} trimodal tpcc ;;
	esac
}

_weir_operand() {
	local usage=${help%%$'\n'*} places place

	usage=${usage#"Usage: weir $command"}
	read -ra places <<<"${usage%%-[a-z-]*}"
	place=${places[${#operands[@]}]-}
	[[ ${places[0]-} == *...* ]] && place=${places[0]}
	place=${place//[^[:upper:]]/}

	if [[ $command == "${place,,} add" ]]; then
		return
	elif [[ $command == backend\ d* && ${#operands[@]} == 1 ]]; then
		_weir_offer < <(_weir_column QUEUE backend list "${operands[0]}")
		__ltrim_colon_completions "$cur"
	else
		_weir_value "$place"
	fi
}

_weir_arguments() {
	local -A values
	local help letter option value word wanted='' operands=()

	help=$("$weir" "${before[@]:0:length}" --help 2>/dev/null)
	while IFS=, read -r letter option value; do
		values[$option]=$value
		[[ -z $letter ]] || values[$letter]=$value
	done < <(sed -nE '1,/^Options:$/d
		s/^ +((-.), )?(--[a-z0-9-]+)( ([[A-Z][^ ]*))? .*/\2,\3,\5/p' <<<"$help")

	for word in "${before[@]:length}"; do
		if [[ $wanted ]]; then
			wanted=
		elif [[ $word == -* ]]; then
			wanted=${values[$word]-}
		else
			operands+=("$word")
		fi
	done
	if [[ $cur == --*=* ]]; then
		wanted=${values[${cur%%=*}]-} cur=${cur#*=}
		_weir_value "$wanted"
	elif [[ $wanted ]]; then
		_weir_value "$wanted"
	elif [[ $cur == -* ]]; then
		_weir_offer < <(printf '%s\n' "${!values[@]}" | grep -e '^--')
	else
		_weir_operand
	fi
}

_weir() {
	# shellcheck disable=SC2034 # _init_completion sets them all.
	local cur prev words cword weir=$1 before commands command length

	_init_completion -n := || return
	__expand_tilde_by_ref weir
	before=("${words[@]:1:cword-1}")
	while [[ ${before[0]-} == --json || ${before[0]-} == help ]]; do
		before=("${before[@]:1}")
	done
	commands=$("$weir" --help 2>/dev/null | sed -nE 's/^  ([a-z-]+( [a-z-]+)?)( .*)?$/\1/p')

	if [[ ${before[0]-} == run && (${#before[@]} -gt 1 || $cur != -*) ]]; then
		# The rest is another command's line.
		for ((length = 1; length < COMP_CWORD; length++)); do
			[[ ${COMP_WORDS[length]} == run ]] && break
		done
		[[ ${before[1]-} == -- ]] && ((length++))
		_command_offset $((length + 1))
		return
	fi
	for length in 1 2; do
		command=${before[*]:0:length}
		if [[ $command && $'\n'$commands$'\n' == *$'\n'"$command"$'\n'* ]]; then
			_weir_arguments
			return
		fi
	done
	if ((${#before[@]} == 1)); then
		_weir_offer < <(awk -v noun="${before[0]}" '$1 == noun { print $2 }' <<<"$commands")
	elif ((${#before[@]} == 0)) && [[ $cur == -* ]]; then
		_weir_words --help --json --version
	elif ((${#before[@]} == 0)); then
		_weir_offer < <(cut -d ' ' -f 1 <<<"$commands" | uniq)
	fi
}

complete -F _weir weir
