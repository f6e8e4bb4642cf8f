# shellcheck shell=bash disable=SC2154 # testbed.sh sets $state, and the script $runs and $results.
# Timing allreduce on a testbed, by Weir and by its peers in turn.

readonly PEERS='gloo-ring gloo-bcube mpi-default mpi-ring' RUN_SECONDS=600

# The peers get a box with nothing attached.
prepare_box_for() {
	if [[ $1 != weir* ]]; then
		[[ ! $attached ]] || stop_box
	else
		[[ $attached ]] || start_box
	fi
}

# allreduce CONTENDER MIN_BYTES MAX_BYTES CALLS
# Prints the first rank's JSON. A name that ends in -16 sends 16 bits for each of the same values.
allreduce() {
	local contender=${1%-16} sizes=("$2" "$3") type=float32 options=()

	if [[ $1 == *-16 && $1 != weir-16 ]]; then
		type=bfloat16 sizes=($(($2 / 2)) $(($3 / 2)))
	fi
	case $1 in
	weir-16) options=(--precision half) ;;
	mpi-ring*) options=(--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 4) ;;
	esac
	case $contender in
	weir)
		on_workers weir bench allreduce -b "$2" -e "$3" -n "$4" --timeout 60s --json \
			"${options[@]}" "${weir_options[@]}"
		;;
	gloo-*)
		GLOO_STORE=$(mktemp -dp "$state") on_workers timeout "$RUN_SECONDS" \
			"$BUILD/tests/bench/gloo-peer" "${contender#*-}" "$type" "${sizes[@]}" "$4"
		;;
	mpi-*)
		timeout "$RUN_SECONDS" "$CHECKOUT/scripts/testbed-mpirun" --name "$name" --weir off -- \
			"${options[@]}" "$BUILD/tests/bench/mpi-peer" "${contender#*-}" "$type" \
			"${sizes[@]}" "$4" | sed 's/^/worker0: /'
		;;
	esac
}

# time_once ROW CONTENDER MIN_BYTES MAX_BYTES CALLS
# Adds a line for each size to the results. Every contender checks the values that it gets.
time_once() {
	if ! as_job allreduce "${@:2}" >"$state/output"; then
		cat "$state/output" >&2
		die "$2 failed in '$1'; see its messages above"
	fi
	sed -n 's/^worker0: {/{/p' "$state/output" |
		jq -c --arg row "$1" --arg contender "$2" --argjson ranks "$workers" \
			--argjson mbit "${limit_mbit:-null}" '.sizes[] |
			(if $contender | test("^(gloo|mpi).*-16$") then 2 * .bytes else .bytes end) as $bytes |
			{$row, $contender, $ranks, $mbit, $bytes, time_us}' >>"$results/runs.jsonl"
}

# compete ROW 'CONTENDER...' MIN_BYTES MAX_BYTES CALLS
compete() {
	local run contender

	for ((run = 0; run < runs; run++)); do
		for contender in $2; do
			[[ $peers == on || $contender == weir* ]] || continue
			prepare_box_for "$contender"
			time_once "$1" "$contender" "${@:3}"
		done
	done
}
