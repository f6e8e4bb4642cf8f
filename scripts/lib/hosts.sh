# shellcheck shell=bash disable=SC2154 # testbed.sh sets the settings, and jobs.sh sets $job.
# A testbed's hosts: each is a network namespace, kept alive by a mount on $state/hosts/HOST.

readonly NETWORK=198.18 # set aside for benchmarks, so it is nobody's real address

worker_names() {
	local rank

	for ((rank = 0; rank < workers; rank++)); do
		echo "worker$rank"
	done
}

# locate HOST
# Sets host_addr, and box_addr to the address at which that host reaches the box.
# shellcheck disable=SC2034 # The other files read host_addr.
locate() {
	local number

	case $1 in
	worker*) number=$((${1#worker} + 1)) ;;
	client | box | switch) number=101 ;;
	server) number=102 ;;
	esac
	if [[ $wiring == bridge ]]; then
		host_addr=$NETWORK.0.$number box_addr=$NETWORK.0.254
	else
		host_addr=$NETWORK.$number.1 box_addr=$NETWORK.$number.254
	fi
	case $1 in
	box) host_addr=$box_addr ;;
	switch) host_addr=- ;;
	esac
}

add_host() {
	: >"$state/hosts/$1"
	unshare --net="$state/hosts/$1" ip link set lo up
}

# enter HOST COMMAND...
# Replaces this shell with the command, on that host and with its variables.
enter() {
	local host=$1
	shift

	locate "$host"
	unset WEIR_KEY RANK
	export PATH=$BUILD:$PATH WEIR_PIN_DIR=$state/bpf/weir LIBXDP_BPFFS=$state/bpf
	export WEIR_ADDR=$box_addr WEIR_JOB=$JOB WEIR_KEY_FILE=$state/key WORLD_SIZE=$workers
	[[ $host != worker* ]] || export RANK=${host#worker}
	# "ip netns exec" would mount a new /sys, and so hide the machine's /sys/fs/bpf.
	exec nsenter --net="$state/hosts/$host" -- "$@"
}

# on HOST COMMAND...
on() {
	(enter "$@")
}

# on_workers COMMAND...
# Runs a command on all workers at once, and labels their lines. Call it under as_job: if one worker
# fails, the whole job is ended, since the others would wait minutes for the missing rank.
on_workers() {
	local host

	for host in $(worker_names); do
		{
			on "$host" "$@" 2>&1 | sed -u "s/^/$host: /" || {
				say "$1 failed on $host, with status $?"
				# The others may have something to say about it.
				sleep 1
				kill -TERM -- "-$job"
			}
		} &
	done
	wait
}

# is_inside PID
is_inside() {
	local host

	for host in "$state"/hosts/*; do
		[[ ! /proc/$1/ns/net -ef $host ]] || return 0
	done
	return 1
}

processes_inside() {
	local process

	for process in /proc/[0-9]*; do
		if is_inside "${process#/proc/}"; then
			echo "${process#/proc/}"
		fi
	done
}

end_processes_inside() {
	local start=$SECONDS signal=TERM pids

	while mapfile -t pids < <(processes_inside) && ((${#pids[@]})); do
		((SECONDS - start < 2)) || signal=KILL
		((SECONDS - start < 30)) ||
			die "cannot end process ${pids[*]} in testbed '$name'; once it has gone," \
				"run: $CHECKOUT/scripts/testbed down --name $name"
		kill "-$signal" "${pids[@]}" 2>/dev/null || true
		sleep 0.05
	done
}
