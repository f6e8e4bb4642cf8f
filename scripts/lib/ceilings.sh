# shellcheck shell=bash disable=SC2034,SC2154 # testbed.sh sets $state, and scripts/bench the rest.
# The benchmark of what limits allreduce here: programs that do less than Weir must, and the CPUs.

readonly BARE='bare-reflect bare-drop' LOAD_SECONDS=2

# set_box_program off | pinned FILE
set_box_program() {
	local port

	for port in "${box_ports[@]}"; do
		on box ip link set dev "$port" xdpdrv "$@" || return
	done
}

# bare_allreduce reflect|drop BYTES CALLS
# Nothing keeps these workers in step, so a call's time runs from the first start to the last end.
bare_allreduce() {
	[[ -e $state/bpf/bare ]] || load_programs bare bare
	set_box_program pinned "$state/bpf/bare/reflect" || return
	# shellcheck disable=SC2016 # The inner shell expands it.
	on_workers sh -c 'exec "$0" "$1" "$WEIR_ADDR" "$2" "$3" "$4"' "$BUILD/tests/bench/bare_bench" \
		"$@" "$(date -d '0.5 seconds' +%s.%N)" >"$state/spans"
	set_box_program off
	cut -d' ' -f2- "$state/spans" | jq -rs --argjson bytes "$2" --argjson calls "$3" \
		'(((map(.ended_us) | max) - (map(.began_us) | min)) / $calls) as $time_us |
		"worker0: \({sizes: [{$bytes, $time_us}]})"'
}

# Prints the jobs, the time, and the CPUs' idle and stolen ticks. jq here would add to the load.
sample_load() {
	on box weir job list --json
	awk -v now="${EPOCHREALTIME/,/.}" '$1 == "cpu" { print now, $5 + $6, $9 }' /proc/stat
}

# watch_load ROW
# The job goes on until the testbed is taken down, so that its start and end are not counted.
watch_load() {
	local host samples

	for host in $(worker_names); do
		enter "$host" weir bench allreduce -b "$size" -e "$size" -n 1000000 &>/dev/null &
		disown
	done
	sleep 1
	samples=$(sample_load && sleep "$LOAD_SECONDS" && sample_load)
	jq -sc --argjson mbit $((limit_mbit * workers)) \
		--argjson ticks $(($(getconf CLK_TCK) * $(getconf _NPROCESSORS_ONLN))) \
		'map(numbers // .jobs[0].bytes) | [.[4:], .[:4]] | transpose |
		map(.[0] - .[1]) as [$bytes, $seconds, $idle, $stolen] |
		[$bytes * 8e-6 / $mbit, $seconds - ($idle + $stolen) / $ticks, $stolen / $ticks] |
		map(100 * . / $seconds)' <<<"$samples" | keep "${limit_mbit}mbit" "$1"
}

part_load() {
	local run mbit

	for ((run = 0; run < runs; run++)); do
		for mbit in 500 200; do
			bed 8 ports "$mbit"
			watch_load shaped
			bed 8 bridge "$mbit" trunk=$((8 * mbit))mbit
			watch_load armed
			bed 8 ports "$mbit"
			lose_packets
			watch_load 1%-lost
		done
	done
	print_rows 'UPLINKS ROW PERCENT_OF_LINK CPUS_BUSY_PERCENT CPUS_STOLEN_PERCENT'
}

# The bare programs move four bytes for each value, as block precision does.
part_ceilings() {
	bed 8 ports 500
	compete 8-ranks,500mbit "weir weir-block $BARE gloo-ring" "$size" "$size" 3
	bed 8 ports - mtu=3498
	compete 8-ranks,mtu-3498 "weir weir-block $BARE gloo-ring mpi-ring" "$size" "$size" 8
	bed 4 ports -
	compete 4-ranks,mtu-1500 "weir weir-block $BARE gloo-ring mpi-ring" "$size" "$size" 12
	"$BUILD/tests/bench/aggregate_bench" "$BUILD/tests/bench/replay.bpf.o" ceilings | align
	echo
}
