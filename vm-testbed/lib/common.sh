# shellcheck shell=bash disable=SC2034 # Variables set here are read by the other files.
# What every script here shares: errors, options, cleaning up and the names of architectures.
#
# A guest has no disk image. It boots a kernel with a small initramfs, mounts the host's files over
# 9p, and runs one script. Its output comes back over channels, which are virtio serial ports that
# QEMU writes to files in a folder that the guest has on the host.
#
#   cache.sh, kernel.sh, userland.sh  fetch what a guest boots, once
#   initramfs.sh, qemu.sh             build a guest's initramfs and its QEMU command line
#   cards.sh                          adds network cards to both
#   guest/init, guest/supervise       in the guest: mount the files, run the script and power off
#   report.sh                         reads the exit status and the kernel's log
#
# A rack is several guests whose script is guest/provision, which sets each up for its role.
#
#   rack.sh, up.sh, qemu-parent       keep the rack's folder and its processes
#   network.sh                        joins the guests
#   remote.sh, guest/agent            run commands in a guest that is up

set -euo pipefail
shopt -s inherit_errexit

VM_TESTBED=$(realpath -- "${BASH_SOURCE[0]%/*}/..")
readonly VM_TESTBED
readonly EXIT_USAGE=2 EXIT_GUEST_FAILED=125 EXIT_BROKEN_PIPE=141

# An ordinary user's PATH leaves out depmod and modprobe, and root in a guest needs the rest.
PATH+=:/usr/local/sbin:/usr/sbin:/sbin

say() {
	printf 'vm-testbed: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit "$EXIT_GUEST_FAILED"
}

usage_error() {
	say "$*; see $0 --help"
	exit "$EXIT_USAGE"
}

# at_end COMMAND
# Runs the command once, however the script ends. An EXIT trap alone is not enough, because a second
# signal that is not trapped would end bash in the middle of it.
# shellcheck disable=SC2064 # Locals may be gone by the time a trap runs.
at_end() {
	local signal

	trap "$1" EXIT
	for signal in INT TERM HUP; do
		trap "$1; trap - EXIT $signal; kill -$signal $BASHPID; exit" "$signal"
	done
}

# Bash would announce each child that it finds killed, so its errors are discarded.
kill_children() {
	local pid

	for pid in $(jobs -p); do
		kill -KILL "$pid" || true
		# A second signal to this script may cut the first wait short.
		wait "$pid" || wait "$pid" || true
	done 2>/dev/null
}

# parse_options 'NAME...' 'FLAG...' ARGUMENT...
# Puts the value of each --NAME in the variable NAME, and true in that of each --FLAG. What follows
# the options goes in the array operands. The script supplies help().
parse_options() {
	local names=" $1 " flags=" $2 " option
	shift 2

	while [[ ${1-} == -* && $1 != -- ]]; do
		[[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
		option=${1#--}
		if [[ $1 == -h || $1 == --help ]]; then
			help
			exit
		elif [[ $option =~ ^[a-z-]+$ && $flags == *" $option "* ]]; then
			printf -v "${option//-/_}" true
			shift
		elif [[ $option =~ ^[a-z]+$ && $names == *" $option "* ]]; then
			[[ $# -ge 2 && $2 != --* ]] || usage_error "$1 needs a value"
			printf -v "$option" %s "$2"
			shift 2
		else
			usage_error "unknown option '$1'"
		fi
	done
	operands=("$@")
}

# check_number OPTION VALUE MINIMUM MAXIMUM
check_number() {
	if [[ ! $2 =~ ^(0|[1-9][0-9]{0,8})$ ]] || (($2 < $3 || $2 > $4)); then
		usage_error "$1 takes a whole number from $3 to $4, not '$2'"
	fi
}

# need TOOL PACKAGE
need() {
	command -v "$1" >/dev/null ||
		die "cannot find $1; install it with: sudo apt-get install $2"
}

# Prints Debian's name for an architecture, which is the name used throughout.
debian_arch() {
	case $1 in
	x86_64 | amd64) echo amd64 ;;
	arm64 | aarch64) echo arm64 ;;
	*) usage_error "unknown architecture '$1': choose x86_64 or arm64" ;;
	esac
}

is_native() {
	[[ $1 == "$(debian_arch "$HOSTTYPE")" ]]
}
