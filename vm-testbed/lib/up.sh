# shellcheck shell=bash
# Starting a rack. Needs every other library here but demo.sh.

readonly UP_SECONDS=300 UP_SECONDS_PER_WORKER=30

# up_check_host ARCH MODEL
# Sets BUILD to the folder that holds weir.
up_check_host() {
	BUILD=$(cd "$VM_TESTBED/.." && realpath -m -- "${WEIR_BUILD:-build}")
	[[ -x $BUILD/weir ]] || die "cannot find $BUILD/weir; run make, or point WEIR_BUILD at a build"
	qemu_select "$1" "$2"
	# The guests run the host's programs.
	need bpftool bpftool
	need ethtool ethtool
	need ip iproute2
	need memcached memcached
	need script bsdutils
}

# Makes the rack's folder, which is also the lock against a second "up".
up_make_folder() {
	if [[ -f $RACK/process ]] && ! process_alive "$RACK"; then
		rack_remove
	fi
	[[ ! -e $RACK ]] ||
		die "a rack is up already; end it with '$(rack_command down)'," \
			"or name another with --name"
	mkdir -m 700 -- "$RACK" || die "cannot make $RACK; point TMPDIR at a folder of yours"
	at_end up_undo
}

up_undo() {
	trap '' INT TERM HUP
	rack_remove
}

# up_prepare_guest GUEST ARCH CPUS MEGABYTES KEY MODEL MTU
up_prepare_guest() (
	local guest=$1 folder=$RACK/$1

	# The user's WEIR_* variables describe some other box than the rack's.
	# shellcheck disable=SC2046 # Names have no spaces.
	unset $(compgen -e WEIR_)
	export WEIR_BUILD=$BUILD
	PATH=$BUILD:$VM_TESTBED/guest/bin:$PATH

	mkdir "$folder"
	qemu_command "$folder" "$2" "$3" "$4"
	remote_add_devices "$folder"
	network_add_nic "$guest" "$3" "$6" "$7"
	initramfs_build "$folder" "$guest" "$VM_TESTBED/guest/provision" "$guest" \
		"$(guest_address "$guest")" "$(guest_address box)" "$(guest_address server)" \
		$((${#GUESTS[@]} - 2)) "$5"
	printf '%s\0' "${QEMU[@]}" >"$folder/command"
)

# up_start_qemu_parent MODEL MTU
up_start_qemu_parent() {
	local wrapper=()

	[[ $NETDEV != tap ]] || wrapper=("${PRIVATE_NETWORK[@]}")
	setsid "${wrapper[@]}" "$VM_TESTBED/lib/qemu-parent" "$RACK" "$NETDEV" $$ "$1" "$2" \
		</dev/null &>"$RACK/qemu-parent.log" &
	process_record $! "$RACK"
	disown
}

up_show_guest() {
	guest_show_console "$RACK/$1"
	if [[ -s $RACK/$1/stderr ]]; then
		say "what $1 said while it was set up:"
		tail -n 20 "$RACK/$1/stderr" >&2
	fi
}

up_wait() {
	local limit=$((UP_SECONDS + UP_SECONDS_PER_WORKER * (${#GUESTS[@]} - 2)))
	local start=$SECONDS guest late

	while true; do
		late=
		for guest in "${GUESTS[@]}"; do
			if [[ -f $RACK/$guest/process ]] && ! process_alive "$RACK/$guest"; then
				up_show_guest "$guest"
				die "$guest failed to start; see the messages above, and check --kernel and --memory"
			fi
			# Of those that are late, the last is reported, since the box waits for the server.
			remote_ready "$RACK/$guest" || late=$guest
		done
		[[ $late ]] || return 0
		if ! process_alive "$RACK"; then
			cat "$RACK/qemu-parent.log" >&2 || true
			die "the rack stopped while it was starting; see any messages above"
		fi
		if ((SECONDS - start > limit)); then
			guest_booted "$RACK/box" || late=box
			up_show_guest "$late"
			die "$late was not ready in $limit seconds; check that the host is not overloaded"
		fi
		sleep 0.2
	done
}

# rack_start KERNEL WORKERS CPUS MEGABYTES NETDEV MODEL MTU
# The rack ends with this script, unless rack_detach follows.
rack_start() {
	local arch rank guest key cpus speed=emulated

	arch=$(debian_arch "$HOSTTYPE")
	up_check_host "$arch" "$6"
	kernel_select "$1" "$arch"
	userland_select "$arch"
	up_make_folder
	network_select "$5"

	GUESTS=(box)
	for ((rank = 0; rank < $2; rank++)); do
		GUESTS+=("worker$rank")
	done
	GUESTS+=(server)
	key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
	for guest in "${GUESTS[@]}"; do
		cpus=1
		[[ $guest != box ]] || cpus=$3
		up_prepare_guest "$guest" "$arch" "$cpus" "$4" "$key" "$6" "$7"
	done
	if kvm_usable "$arch"; then
		speed=KVM
	fi
	echo "kernel $1, $speed, netdev $NETDEV, $6 at MTU $7" >"$RACK/summary"
	printf '%s\n' "${GUESTS[@]}" >"$RACK/guests"

	say "booting ${GUESTS[*]} ($(<"$RACK/summary"))"
	up_start_qemu_parent "$6" "$7"
	up_wait
}

rack_detach() {
	touch "$RACK/detached"
	trap - EXIT INT TERM HUP
}
