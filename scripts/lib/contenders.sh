# shellcheck shell=bash disable=SC2034,SC2154 # testbed.sh sets $state, and scripts/bench the rest.
# Timing allreduce on a testbed, by Weir and by its peers in turn.

readonly PEERS='gloo-ring gloo-bcube mpi-default mpi-ring' RUN_SECONDS=600
readonly MPI_ALGORITHM=(--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm)
# Otherwise one side's go-ahead queues behind its own data, and an exchange takes turns.
readonly MPI_EAGER=(--mca btl_tcp_eager_limit 16m --mca btl_tcp_rndv_eager_limit 16m
	--mca btl_tcp_max_send_size 16m)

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
	local contender=${1%-16} sizes=("$2" "$3") type=float32 options=() settings=()

	if [[ $1 == *-16 && $1 != weir-16 ]]; then
		type=bfloat16 sizes=($(($2 / 2)) $(($3 / 2)))
	fi
	case $1 in
	weir-block) options=(--precision block) ;;
	weir-16) options=(--precision half) ;;
	weir-sparse-off) settings=(WEIR_SPARSE=0) ;;
	weir-scattered) options=(--density 5) ;;
	weir-clustered) options=(--density 5 --grain 1024) ;;
	weir-one-box) options=(--addr "$(trunk_addr box)") ;;
	mpi-ring*) options=("${MPI_ALGORITHM[@]}" 4) ;;
	mpi-halving) options=("${MPI_ALGORITHM[@]}" 6 "${MPI_EAGER[@]}") ;;
	# Its other allreduce crashes on MPI_IN_PLACE, in Open MPI 4.1.
	mpi-han)
		options=(--mca coll_han_priority 100 --mca coll_han_use_simple_allreduce 1 "${MPI_EAGER[@]}")
		;;
	esac
	case $contender in
	weir*)
		on_workers env "${settings[@]}" weir bench allreduce -b "$2" -e "$3" -n "$4" \
			--timeout 60s --json "${options[@]}" "${weir_options[@]}"
		;;
	bare-*) bare_allreduce "${contender#*-}" "$2" "$4" ;;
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
		jq -c --arg row "$1" --arg contender "$2" --argjson ranks $((workers * procs)) \
			--argjson mbit "${limit_mbit:-null}" '.sizes[] |
			(if $contender | test("^(gloo|mpi).*-16$") then 2 * .bytes else .bytes end) as $bytes |
			{$row, $contender, $ranks, $mbit, $bytes, time_us}' >>"$results/$part.jsonl"
}

# compete ROW 'CONTENDER...' MIN_BYTES MAX_BYTES CALLS
compete() {
	local run contender

	for ((run = 0; run < runs; run++)); do
		for contender in $2; do
			[[ $peers == on || $contender =~ ^(weir|bare) ]] || continue
			prepare_box_for "$contender"
			time_once "$1" "$contender" "${@:3}"
		done
	done
}

# Reads this part's runs into a list of cells, each with its row, size and contender.
cells() {
	jq -s "$JQ_MEDIAN"'to_entries | group_by(.value | [.row, .bytes, .contender]) |
		sort_by(.[0].key) | map(map(.value) | (map(.time_us)) as $times | .[0] + {
			time_us: ($times | median), least: ($times | min), most: ($times | max)} |
			.gbit_s = .bytes * 8 / .time_us / 1000)' "$results/$part.jsonl"
}

# Ratios are to the row's first contender, and to the fastest peer that sends float32.
print_contest() {
	[[ -s $results/$part.jsonl ]] || return 0
	{
		echo ROW BYTES CONTENDER MEDIAN_US RANGE_US GBIT_S OF_LINK OVER_FIRST OVER_BEST_PEER
		cells | jq -r 'def places($n): . * pow(10; $n) | round / pow(10; $n);
			to_entries | group_by(.value | [.row, .bytes]) | sort_by(.[0].key)[] | map(.value) |
			(map(select(.contender | test("^(weir|bare)|-16$") | not) | .time_us) | min) as $best |
			.[0].time_us as $first | .[] |
			[.row, .bytes, .contender, (.time_us | round), "\(.least | round)-\(.most | round)",
			 (.gbit_s | places(3)),
			 (if .mbit then "\(.gbit_s * 1e5 / .mbit | places(1))%" else "-" end),
			 "\($first / .time_us | places(2))x",
			 (if $best then "\($best / .time_us | places(2))x" else "-" end)] | join(" ")'
	} | align
}

# plot FIELD X_LABEL TITLE
# Draws each contender's rate, with its range, against that field of the cells.
plot() {
	local contender curves=

	{
		for contender in $(cells | jq -r 'map(.contender) | unique | reverse[]'); do
			echo "\$${contender//-/_} <<END"
			cells | jq -r --arg field "$1" --arg name "$contender" 'sort_by(.[$field])[] |
				select(.contender == $name) |
				[.[$field], .bytes * 8 / (.time_us, .most, .least)] | join(" ")'
			echo END
			curves+="${curves:+,} \$${contender//-/_} with yerrorlines linewidth 2 title '$contender'"
		done
		cat <<END
set terminal svg size 720,400 font 'sans-serif,13' background 'white'
set title '$3'; set xlabel '$2'; set ylabel 'Mbit/s of the vector'
set logscale x 2; set format x '%.0b %B'; set yrange [0:]; set grid; set key outside
plot $curves
END
	} | gnuplot >"$results/$part.svg"
}
